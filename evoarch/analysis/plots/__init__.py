"""Matplotlib plots of one search, and the style that all figures share."""
