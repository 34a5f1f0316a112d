"""Pools that run jobs: local, gRPC and Dask."""

import os

# Rises whenever the same job could give another result; see protos/worker.proto.
PROTOCOL_VERSION = 2

# gRPC reads these when first imported. Its fork handlers deadlock, and its log repeats our errors.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
