"""Gin files that ship in the wheel, as `es.configs`."""
