"""Folders of results: writing, reading, and deciding what may continue them."""
