"""Code that several algorithms or surrogates share. It registers nothing."""
