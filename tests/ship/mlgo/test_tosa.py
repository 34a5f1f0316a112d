"""An export on the first part of LLVM's route without TensorFlow: TFLite, TOSA, and then loops.

It needs tosa-converter-for-tflite and MLIR 22's tools on PATH. That MLIR lacks the passes that lead
on to C++, so the loops are compiled through LLVM's IR.
"""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest

from es.policy.arithmetic import BoundNetwork
from es.policy.policy import Policy
from es.ship.mlgo.export import export_mlgo
from tests.ship.mlgo.test_export import mirrored_network

TOOLS = ("tosa-converter-for-tflite", "mlir-opt-22", "mlir-translate-22")
TO_LINALG = "tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith,tosa-to-tensor"
PASSES = (
    f"func.func({TO_LINALG},llvm-request-c-wrappers)",
    "one-shot-bufferize{bufferize-function-boundaries "
    "function-boundary-type-conversion=identity-layout-map}",
    "buffer-results-to-out-params{modify-public-functions}",
    *("convert-linalg-to-loops", "expand-strided-metadata", "lower-affine", "convert-scf-to-cf"),
    *("convert-to-llvm", "reconcile-unrealized-casts"),
)


def piped(command, data=b""):
    return subprocess.run(command, input=data, check=True, stdout=subprocess.PIPE).stdout


@pytest.mark.slow
@pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason="the TOSA tools are not on PATH")
def test_the_tosa_form_decides_exactly_as_the_policy_does(extra, toolchain, tmp_path):
    converter, optimizer, translator = TOOLS
    rng = np.random.default_rng(0)
    network, names = mirrored_network(rng), [*"abcdefg"]
    rows = rng.choice([-4, -3, 0, 1, 2, 5, 2**24, 2**24 + 1, 2**31 - 2, 2**31 - 1], (600, 7))
    export_mlgo(Policy(network), tmp_path)
    piped([converter, "--text", tmp_path / "model.tflite", "-o", tmp_path / "model.mlir"])
    tosa = (tmp_path / "model.mlir").read_text().replace("@main", "@decide")
    lowered = piped(
        [optimizer, f"--pass-pipeline=builtin.module({','.join(PASSES)})"], tosa.encode()
    )
    code, library = piped([translator, "--mlir-to-llvmir"], lowered), tmp_path / "model.so"
    piped([toolchain.clang, "-w", "-shared", "-fPIC", "-xir", "-", "-o", library], code)

    # The arguments are the features and then the decision, each a buffer of one number.
    *features, _ = re.findall(r'index_path = \["(\w+)"\]', tosa)
    values = np.zeros(len(features) + 1, np.int64)
    places = values.ctypes.data + 8 * np.arange(len(values))
    buffers = [(ctypes.c_int64 * 5)(place, place, 0, 1, 1) for place in places.tolist()]
    decide, decisions = ctypes.CDLL(str(library))._mlir_ciface_decide, []
    for row in rows:
        values[:-1] = row[[*map(names.index, features)]]
        decide(*buffers)
        decisions.append(bool(values[-1]))
    assert decisions == (BoundNetwork(network, names).scores(rows) > 0).tolist()
