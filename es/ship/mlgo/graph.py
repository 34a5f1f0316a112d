"""The operations behind a SavedModel's decision, read from its files.

`tf.saved_model.load` would need TensorFlow Probability for ml-compiler-opt's policies. Reading the
protocol buffer needs nothing more, and runs none of the graph.
"""

import contextlib
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2, trackable_object_graph_pb2

from es.errors import InputError
from es.policy.file import write_policy
from es.policy.policy import Policy
from es.ship.mlgo import layout
from es.ship.mlgo.recognise import Node, network_of, unsupported

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_ALIASES = ("Identity", "ReadVariableOp", "StopGradient")
_SETTINGS = {
    "Const": lambda attr: tf.make_ndarray(attr["value"].tensor),
    "Bucketize": lambda attr: np.array(attr["boundaries"].list.f, np.float32),
    "Cast": lambda attr: tf.as_dtype(attr["DstT"].type).name,
    "MatMul": lambda attr: attr["transpose_a"].b or attr["transpose_b"].b,
}


def decision_node(directory: Path) -> Node:
    saved = meta_graph(directory / layout.GRAPH_FILE)
    signature = saved.signature_def[layout.SIGNATURE]
    if layout.DECISION not in signature.outputs:
        raise InputError(
            f"it has no signature `{layout.SIGNATURE}` with the output `{layout.DECISION}`. "
            "Give a policy for inlining."
        )
    if any(layout.STATE in name for name in signature.outputs):
        raise InputError(
            "it carries a state, and es-inliner cannot repeat another tool's recurrent arithmetic "
            "exactly. Record its decisions as traces, and give those to es_clone with "
            "--gin_files recurrent."
        )
    given = {
        tensor.name.partition(":")[0]: Node("Feature", setting=name)
        for name, tensor in signature.inputs.items()
        if tensor.dtype == tf.int64
    }
    functions = {each.signature.name: each for each in saved.graph_def.library.function}
    output = signature.outputs[layout.DECISION].name
    try:
        with contextlib.chdir(directory):  # TensorFlow takes [ and * in a path for patterns.
            given |= _variables(saved, output)
        return _resolver(saved.graph_def.node, given, functions)(output)
    except (IndexError, KeyError, RecursionError, ValueError):
        raise unsupported("its graph cannot be followed") from None


def meta_graph(path: Path) -> Any:
    try:
        graphs = saved_model_pb2.SavedModel.FromString(layout.read_part(path)).meta_graphs
    except DecodeError:
        graphs = []
    for graph in graphs:
        if layout.TAG in graph.meta_info_def.tags:
            return graph
    raise InputError(f"{path.name} is damaged, or has no `{layout.TAG}` graph. {layout.COPY_AGAIN}")


def _variables(saved: Any, output: str) -> dict[str, Node]:
    """The signature's call takes the variables last; their objects' numbers find their values."""
    call = {node.name: node for node in saved.graph_def.node}[output.partition(":")[0]]
    objects = saved.object_graph_def.concrete_functions[call.attr["f"].func.name].bound_inputs
    variables = {}
    try:
        reader = tf.train.load_checkpoint(f"{layout.VARIABLES_FOLDER}/variables")
        listing = reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
        stored = trackable_object_graph_pb2.TrackableObjectGraph.FromString(listing).nodes
        for handle, number in zip(reversed(call.input), reversed(objects), strict=False):
            if saved.object_graph_def.nodes[number].HasField("variable"):
                value = reader.get_tensor(stored[number].attributes[0].checkpoint_key)
                variables[handle] = Node("Const", setting=np.asarray(value))
    except (DecodeError, IndexError, RuntimeError, ValueError, tf.errors.OpError):
        raise InputError(
            f"the weights in {layout.VARIABLES_FOLDER}/ are missing or damaged. {layout.COPY_AGAIN}"
        ) from None
    return variables


def _resolver(
    definitions: Iterable[Any], given: dict[str, Node], functions: dict[str, Any]
) -> Callable[[str], Node]:
    """From a tensor's name in one function to its node, with calls and aliases seen through."""
    by_name = {definition.name: definition for definition in definitions}

    @cache
    def resolve(tensor: str) -> Node:
        name, *port = tensor.split(":")
        if name in given:
            return given[name]
        definition = by_name[name]
        inputs = tuple(resolve(each) for each in definition.input if not each.startswith("^"))
        if definition.op in _ALIASES:
            return inputs[0]
        if definition.op in _CALLS:
            function = functions[definition.attr["f"].func.name]
            parameters = [argument.name for argument in function.signature.input_arg]
            arguments = dict(zip(parameters, inputs, strict=True))
            result = function.signature.output_arg[int(port[-1]) if port else 0].name
            return _resolver(function.node_def, arguments, functions)(function.ret[result])
        read_setting = _SETTINGS.get(definition.op)
        return Node(definition.op, inputs, read_setting(definition.attr) if read_setting else None)

    return resolve


def import_policy(folder: Path, target: Path) -> None:
    """Writes the network of a saved model as a policy file."""
    write_policy(Policy(network_of(decision_node(folder))), target)
