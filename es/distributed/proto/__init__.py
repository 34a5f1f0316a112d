"""Generated from protos/worker.proto by protos/generate.sh."""
