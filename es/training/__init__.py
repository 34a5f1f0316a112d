"""A training run and its phases: the warm start, then evolution strategies."""
