"""Code that the NAS benchmark plugins share. It registers nothing."""
