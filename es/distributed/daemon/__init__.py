"""The inside of `es_worker`."""
