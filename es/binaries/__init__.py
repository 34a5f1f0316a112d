"""Readers of objects, linked files and bitcode."""
