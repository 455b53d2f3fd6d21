"""Real tasks on which the default search is compared with other libraries."""
