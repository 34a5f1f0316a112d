"""Watching a user's build, and repeating its compiles and its link away from their tree."""
