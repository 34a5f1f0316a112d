"""Compilers, each one folder behind the protocol in `base.py`."""
