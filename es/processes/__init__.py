"""Running tools within limits, and cleaning up after them."""
