"""Gives equal TensorFlow functions one name, so that XLA compiles them once in a process.

XLA caches executables by function name and never frees them. Each new graph has a new name, so
every run would recompile its training step and leak about 25 MB.
"""

from __future__ import annotations

import hashlib
from typing import Any

from tensorflow.python.eager import context

_NAMES_BY_DIGEST: dict[str, str] = {}
# These attributes hold generated names, and do not affect the computation.
_IGNORED_ATTRIBUTES = ("_user_specified_name", "_class", "_gradient_op_type")


def get_shared_name(concrete_function: Any) -> str:
    """Returns the name of the first function with the same operations, constants and shapes."""
    definition = concrete_function.function_def
    library = concrete_function.graph.as_graph_def().library.function
    digest = _compute_digest(definition, {x.signature.name: x for x in library})
    if digest not in _NAMES_BY_DIGEST:
        eager_context = context.context()
        for function in (*library, definition):  # A second registration outlives the graph.
            eager_context.add_function_def(eager_context.get_function_def(function.signature.name))
        _NAMES_BY_DIGEST[digest] = definition.signature.name
    return _NAMES_BY_DIGEST[digest]


def _compute_digest(function: Any, library: dict[str, Any]) -> str:
    """Returns the SHA-256 of a `FunctionDef`, with each node name replaced by its index."""
    signature = function.signature
    inputs_and_nodes = (*signature.input_arg, *function.node_def)
    indices = {item.name: index for index, item in enumerate(inputs_and_nodes)}

    def describe_input(reference: str) -> tuple[bool, int, str]:
        """Returns whether it is a control dependency, the node's index and the output's name."""
        name, _, output = reference.removeprefix("^").partition(":")
        return reference.startswith("^"), indices[name], output

    def describe_attributes(attributes: Any) -> list[Any]:
        names = sorted(name for name in attributes if name not in _IGNORED_ATTRIBUTES)
        return [(name, describe_value(attributes[name])) for name in names]

    def describe_value(value: Any) -> Any:
        callees = [value.func] if value.HasField("func") else value.list.func
        digests = [_compute_digest(library[callee.name], library) for callee in callees]
        return digests or value.SerializeToString(deterministic=True)

    nodes = [
        (
            _compute_digest(library[node.op], library) if node.op in library else node.op,
            node.device,
            [x for x in map(describe_input, node.input) if not x[0]],
            sorted(x for x in map(describe_input, node.input) if x[0]),
            describe_attributes(node.attr),
        )
        for node in function.node_def
    ]
    content = (
        [(x.type, str(x.handle_data)) for x in signature.input_arg],
        [describe_attributes(function.arg_attr[i].attr) for i in sorted(function.arg_attr)],
        [describe_input(function.ret[x.name]) for x in signature.output_arg],
        sorted(indices[name] for name in function.control_ret.values()),
        describe_attributes(function.attr),
        nodes,
    )
    return hashlib.sha256(repr(content).encode()).hexdigest()
