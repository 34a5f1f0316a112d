#!/bin/sh
# Writes es/distributed/proto/ from worker.proto.
#
# Generated code needs a runtime at least as new as its generator. So this uses the release that
# matches the floors of grpcio and protobuf in setup.cfg, not whichever is installed.
set -eu
GRPCIO_TOOLS=1.62.3

cd "$(dirname "$0")/.."
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
"${PYTHON:-python3}" -m venv "$tools"
"$tools/bin/pip" install --quiet --only-binary :all: "grpcio-tools==$GRPCIO_TOOLS"
"$tools/bin/python" -m grpc_tools.protoc --proto_path=es/distributed/proto=protos \
    --python_out=. --pyi_out=. --grpc_python_out=. protos/worker.proto
