"""The inlining lever, which searches a project's calls by name."""
