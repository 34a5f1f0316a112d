"""Does an export decide as its policy does, in every form that LLVM takes? Exits with 1 if not.

python benchmarks/mlgo_export.py --policy pretrained --aot 2.15.1

Needs the extra `tensorflow`. --aot installs that TensorFlow in an environment of its own, compiles
the model as LLVM's build does, and calls it from C++; it needs LLVM's headers too.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import projects

from es.compilers.clang.answers import feature_rows
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.toolchain import find_toolchain
from es.jobs import Output
from es.policy.arithmetic import BoundNetwork
from es.policy.policy import Policy
from es.ship.mlgo.export import export_mlgo
from es.ship.policies import load_policy

# The model calls no kernel, so these parts of XLA's runtime are all that it links with.
RUNTIME = (
    "xla_compiled_cpu_function.cc",
    "cpu_function_runtime.cc",
    "custom_call_status.cc",
    "executable_run_options.cc",
)


def call_sites(policy, corpus, toolchain, count):
    seen = []
    for module in corpus.modules:
        observations = execute(module.job(policy, Output.OBSERVATIONS), toolchain).observations
        if observations and observations.data:
            names = observations.feature_names
            seen.append(feature_rows(observations))
        if sum(map(len, seen)) >= count:
            return names, np.concatenate(seen)[:count]
    sys.exit(f"{corpus.path} has fewer than {count} call sites.")


def from_saved_model(model, names, rows):
    import tensorflow as tf

    loaded = tf.saved_model.load(str(model), ["serve"])
    action = loaded.signatures["action"]
    columns = {name: names.index(name) for name in action.structured_input_signature[1]}

    def decide(row):
        return action(**{name: row[i : i + 1] for name, i in columns.items()})["inlining_decision"]

    each_row = tf.function(lambda table: tf.map_fn(decide, table), autograph=False)
    return each_row(rows).numpy().ravel()


def from_tflite(model, names, rows):
    import tensorflow as tf

    lite = tf.lite.Interpreter(str(model / "model.tflite"))
    lite.allocate_tensors()
    columns = {f"action_{name}:0": column for column, name in enumerate(names)}
    inputs = [(each["index"], columns[each["name"]]) for each in lite.get_input_details()]
    spec = json.loads((model / "output_spec.json").read_text())[0]["tensor_spec"]
    outputs = {each["name"]: each["index"] for each in lite.get_output_details()}
    decisions = []
    for row in rows:
        for index, column in inputs:
            lite.set_tensor(index, row[column : column + 1])
        lite.invoke()
        decisions.append(lite.get_tensor(outputs[f"{spec['name']}:{spec['port']}"]).item())
    return np.array(decisions)


def environment(version):
    folder = projects.ROOT.absolute() / f"tensorflow-{version}"
    if not (folder / "bin" / "saved_model_cli").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin" / "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*install, f"tensorflow-cpu=={version}"], check=True)
    return folder


def from_aot(model, names, rows, toolchain, version):
    folder, caller = environment(version), model / "caller"
    (package,) = folder.glob("lib/python*/site-packages/tensorflow")
    aot = [folder / "bin" / "saved_model_cli", "aot_compile_cpu", "--multithreading", "false"]
    aot += ["--dir", model, "--tag_set", "serve", "--signature_def_key", "action"]
    aot += ["--output_prefix", model / "InlinerSizeModel", "--cpp_class", "llvm::InlinerSizeModel"]
    subprocess.run([*aot, "--target_triple", toolchain.target], check=True)

    query = [toolchain.tool("llvm-config"), "--cppflags", "--ldflags", "--libs"]
    llvm = subprocess.check_output(query, text=True).split()
    runtime = [next((package / "xla_aot_runtime_src").rglob(name)) for name in RUNTIME]
    build = [toolchain.clang, "--driver-mode=g++", "-std=c++17", "-w", "-o", caller]
    build += [f"-I{model}", f"-I{package / 'include'}", model / "InlinerSizeModel.o", *runtime]
    subprocess.run([*build, Path(__file__).with_name("mlgo_caller.cpp"), *llvm], check=True)
    return np.frombuffer(subprocess.check_output([caller, *names], input=rows.tobytes()), np.uint8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", default="pretrained")
    parser.add_argument("--corpus", type=Path, help="by default, re2's")
    parser.add_argument("--call_sites", type=int, default=10_000)
    parser.add_argument("--aot", metavar="VERSION", nargs="*", default=[])
    parser.add_argument("--clang_path")
    options = parser.parse_args()

    toolchain, policy = find_toolchain(options.clang_path), load_policy(options.policy)
    corpus = Corpus(options.corpus or projects.corpus("re2"), toolchain)
    names, rows = call_sites(Policy(policy.network), corpus, toolchain, options.call_sites)
    expected = BoundNetwork(policy.network, names).scores(rows) > 0
    read = len(policy.network.feature_names)
    print(f"{len(rows)} call sites, {expected.sum()} inlined; {read} of {len(names)} features read")
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch)
        export_mlgo(policy, model)

        def agrees(form, decisions):
            print(f"{form}: {np.sum(decisions == expected)} of {len(rows)} agree", flush=True)
            return np.array_equal(decisions, expected)

        results = [
            agrees("SavedModel", from_saved_model(model, names, rows)),
            agrees("TFLite", from_tflite(model, names, rows)),
        ]
        for version in options.aot:
            decisions = from_aot(model, names, rows, toolchain, version)
            results.append(agrees(f"aot_compile_cpu {version}", decisions))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
