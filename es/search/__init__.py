"""Searching one project's calls by name."""
