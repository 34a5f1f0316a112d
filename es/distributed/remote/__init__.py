"""The pool of `es_worker` daemons."""
