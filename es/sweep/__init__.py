"""Sweeps, which compare many training runs."""
