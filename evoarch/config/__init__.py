"""Builds a job from settings and the components that plugins register."""
