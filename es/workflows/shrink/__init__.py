"""From a user's build command to a smaller artifact: record, prove, search and hand over."""
