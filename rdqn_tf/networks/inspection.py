"""Inspects any network's graph for its activation sizes, output activation and random state."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from rdqn_tf.tf_compat import functions, internals
from rdqn_tf.utils.errors import UsageError

_SHAPE_OPERATIONS = ("Identity", "IdentityN", "Reshape", "Squeeze", "Cast", "StridedSlice")
_BOUNDED_OPERATIONS = (
    *("Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Softsign"),
    *("Relu", "Relu6", "Softplus", "Elu", "Selu"),
)


class NetworkProfile(NamedTuple):
    """Properties of a network's forward pass in training mode.

    Attributes:
        max_width: The number of elements in the largest activation, for one observation.
        total_width: The number of elements in all activations, for one observation.
        has_unseeded_random_ops: Whether it samples without a `tf.random.Generator`. XLA ignores
            the seeds of such operations.
        output_operation: The operation that computes the outputs, ignoring reshapes and casts.
    """

    max_width: int
    total_width: int
    has_unseeded_random_ops: bool
    output_operation: tf.Operation


def profile_network(forward: Callable[[Any], Any], observation_spec: Any) -> NetworkProfile:
    """Returns the profile of `forward`, a function of a batch of `observation_spec`."""
    specs = functions.add_batch_axis(*tf.nest.flatten(observation_spec))
    graph = functions.trace_function(
        lambda *leaves: forward(tf.nest.pack_sequence_as(observation_spec, list(leaves))), specs
    ).graph
    operations = graph.get_operations()
    shapes = (output.shape for op in operations for output in op.outputs)
    widths = [s[1:].num_elements() or 1 for s in shapes if s.rank and s[0] is None]
    output = graph.outputs[0].op
    while output.type in _SHAPE_OPERATIONS:
        output = output.inputs[0].op
    return NetworkProfile(max(widths), sum(widths), has_unseeded_random_ops(graph), output)


def check_linear_output(network_profile: NetworkProfile) -> None:
    """Raises a `UsageError` if the last layer's activation restricts the range of Q-values."""
    operation = network_profile.output_operation
    if operation.type in _BOUNDED_OPERATIONS:
        raise UsageError(
            f"The network ends in a {operation.type.lower()} activation, in the layer "
            f"'{operation.name.rpartition('/')[0]}'. Q-values can be any real numbers, so remove "
            "that activation."
        )


def has_unseeded_random_ops(graph: tf.Graph) -> bool:
    """Returns whether `graph` has a random operation whose seed was fixed during tracing."""
    graph_def = graph.as_graph_def()
    nodes = (*graph_def.node, *(node for f in graph_def.library.function for node in f.node_def))
    return any(node.op.startswith(("Random", "TruncatedNormal", "Multinomial")) for node in nodes)


@contextlib.contextmanager
def use_stateful_generators() -> Iterator[None]:
    """Makes Keras layers built in the block, such as dropout, keep random state in variables."""
    backend = tf.keras.backend.experimental
    was_enabled = backend.is_tf_random_generator_enabled()
    backend.enable_tf_random_generator()
    try:
        yield
    finally:
        if not was_enabled:
            backend.disable_tf_random_generator()


def get_generator_states(network: Any) -> list[tf.Variable]:
    """Returns the layers' random state variables, which `network.variables` omits."""
    generators = map(internals.get_random_generator, network.submodules)
    return [generator.state for generator in generators if generator is not None]
