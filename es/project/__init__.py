"""Building a project under a policy: its compiles, its link and its size."""
