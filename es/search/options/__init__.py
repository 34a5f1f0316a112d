"""The options lever: for the whole program, for each file, and attributes for each function."""
