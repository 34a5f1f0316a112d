"""Linkers: telling them apart, reading their command lines, and running a link job."""
