"""Plumbing that knows nothing of searching."""
