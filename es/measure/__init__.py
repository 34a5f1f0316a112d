"""Baselines, rewards and real links."""
