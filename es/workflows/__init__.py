"""What each command does, as functions that take a request and a session and read no flags."""
