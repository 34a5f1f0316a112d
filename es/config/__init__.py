"""Gin files and bindings, read into the settings of a training run."""
