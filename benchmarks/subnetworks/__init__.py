"""Measurements of the sub-network search. See docs/subnetworks.md."""
