"""Applying a policy in a real build."""
