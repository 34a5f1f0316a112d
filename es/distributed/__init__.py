"""Pools that run jobs: local, gRPC and Dask."""
