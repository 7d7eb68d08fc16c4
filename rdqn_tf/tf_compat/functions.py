"""Calls TensorFlow graphs without the overhead of `tf.function`.

That overhead is many times the cost of a small network's forward pass, and would be paid on every
environment step.
"""

from __future__ import annotations

import atexit
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.distribute import distribute_lib
from tensorflow.python.eager import context, execute, record
from tensorflow.python.framework.ops import EagerTensor

from rdqn_tf.tf_compat import function_cache, placement
from rdqn_tf.tf_compat.forks import check_not_forked

_SESSIONS: weakref.WeakSet[Any] = weakref.WeakSet()


@atexit.register
def _close_sessions() -> None:
    """Closes the open sessions before the interpreter finalizes TensorFlow's modules."""
    for session in list(_SESSIONS):
        session.close()


class CompiledFunction:
    """A graph from a flat list of arrays to a nest of arrays, which uses the eager variables.

    Args:
        function: Takes one tensor for each spec, and returns a nest of tensors.
        specs: The shape and dtype of each input.
        xla: Whether XLA compiles the graph.
    """

    def __init__(
        self, function: Callable[..., Any], specs: Sequence[tf.TensorSpec], xla: bool = False
    ) -> None:
        self._concrete_function = trace_function(function, specs, xla)
        self.graph = self._concrete_function.graph
        self._name = self._concrete_function.name
        self._captured_inputs = self._concrete_function.captured_inputs
        self._output_structure = self._concrete_function.structured_outputs
        self._output_count = len(self._concrete_function.outputs)
        self._context = context.context()

    def share_executable(self) -> None:
        """Reuses the executable that XLA has compiled for an equal graph in this process."""
        self._name = function_cache.get_shared_name(self._concrete_function)

    def __call__(self, *arrays: Any) -> Any:
        """Runs the graph on arrays that have the specs' dtypes, and returns read-only arrays."""
        return self.run(convert_to_tensors(arrays))

    def run(self, inputs: list[tf.Tensor]) -> Any:
        """Runs the graph on the result of `convert_to_tensors`, and returns read-only arrays."""
        outputs = execute.execute(
            self._name, self._output_count, inputs + self._captured_inputs, None, self._context
        )
        arrays = [output._numpy() for output in outputs]
        if type(self._output_structure) is list:
            return arrays
        return tf.nest.pack_sequence_as(self._output_structure, arrays)


class InlineSession:
    """Runs graphs in the calling thread, on private copies of `variables`.

    An eager call always dispatches to a thread pool. Avoiding that makes a small network's forward
    pass several times faster, and leaves the other cores to the learner.

    Attributes:
        load: Assigns its arguments, one array for each variable, to the copies.
    """

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        check_not_forked()
        self._handles = [variable.handle for variable in variables]
        values = [variable.numpy() for variable in variables]
        config = context.context().config
        config.inter_op_parallelism_threads = -1  # Run operations in the calling thread.
        if placement.is_small(variables):  # Transfers to and from a GPU would dominate.
            config.device_count["GPU"] = 0
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        _SESSIONS.add(self._session)
        with self._session.graph.as_default():
            feeds = [tf.compat.v1.placeholder(value.dtype, value.shape) for value in values]
            self._copies = [tf.Variable(feed) for feed in feeds]
        initializer_names = [copy.initializer.name for copy in self._copies]
        self.load = self._make_callable(feeds, target=initializer_names)
        self.load(*values)

    def wrap_function(
        self, function: Callable[..., list[tf.Tensor]], specs: Sequence[tf.TensorSpec]
    ) -> Callable[..., list[np.ndarray]]:
        """Returns a NumPy version of `function` that reads the values last passed to `load`.

        Any other variable that `function` reads, such as a user's model, keeps its present value.
        """
        check_not_forked()
        with distribute_lib.UpdateContext(0):  # Reads only a distributed variable's first replica.
            concrete_function = trace_function(function, specs)
        copies = dict(zip(map(id, self._handles), self._copies, strict=True))
        for variable in concrete_function.graph.variables:
            if id(variable.handle) not in copies:
                copies[id(variable.handle)] = self._create_variable(variable.numpy())
        captures = [
            (internal.name, copies[id(external)] if id(external) in copies else external.numpy())
            for external, internal in concrete_function.graph.captures
        ]
        with self._session.graph.as_default():
            feeds = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in specs]
            input_names = (tensor.name for tensor in concrete_function.inputs)
            input_map = dict(zip(input_names, feeds, strict=False))
            for name, value in captures:
                input_map[name] = value.handle if hasattr(value, "handle") else tf.constant(value)
            graph_def = concrete_function.graph.as_graph_def()
            output_names = [output.name for output in concrete_function.outputs]
            outputs = tf.graph_util.import_graph_def(graph_def, input_map, output_names)
        return self._make_callable(feeds, fetch=[output.name for output in outputs])

    def wrap_batch_function(
        self,
        function: Callable[[Any, list[tf.Tensor]], Any],
        nest_spec: Any,
        extra_specs: Sequence[Any] = (),
    ) -> Callable[..., list[np.ndarray]]:
        """Returns a NumPy version of `function` that accepts any batch size.

        Args:
            function: Takes a nest of batched tensors, and a list of extra batched tensors.
            nest_spec: The specs of the nest, without the batch axis.
            extra_specs: The specs of the extra tensors, without the batch axis.

        Returns:
            A function of the flattened nest's arrays, followed by the extra arrays.
        """
        leaf_specs = tf.nest.flatten(nest_spec)

        def call_with_flat_inputs(*tensors: tf.Tensor) -> Any:
            nest = tf.nest.pack_sequence_as(nest_spec, list(tensors[: len(leaf_specs)]))
            return function(nest, list(tensors[len(leaf_specs) :]))

        return self.wrap_function(call_with_flat_inputs, add_batch_axis(*leaf_specs, *extra_specs))

    def _create_variable(self, value: np.ndarray) -> tf.Variable:
        with self._session.graph.as_default():
            variable = tf.Variable(value)
        self._session.run(variable.initializer)
        return variable

    def _make_callable(
        self, feeds: list[tf.Tensor], **fetch_or_target: list[str]
    ) -> Callable[..., list[np.ndarray]]:
        options = config_pb2.CallableOptions(feed=[feed.name for feed in feeds], **fetch_or_target)
        return self._session._make_callable_from_options(options)


def trace_function(
    function: Callable[..., Any], specs: Sequence[tf.TensorSpec], xla: bool = False
) -> Any:
    """Returns a concrete function, without AutoGraph, which would add seconds to startup."""
    return tf.function(function, jit_compile=xla, autograph=False).get_concrete_function(*specs)


def call_with_gradient(
    function: Callable[[], tf.Tensor], inputs: list[tf.Tensor], gradient_fn: Callable[..., Any]
) -> tf.Tensor:
    """Returns `function()`, and records `gradient_fn` as its gradient with respect to `inputs`.

    `tf.custom_gradient` would leak the enclosing graph through a global registry.
    """
    with record.stop_recording():
        result = function()
    record.record_operation("custom_gradient", [result], inputs, gradient_fn)
    return result


def convert_to_tensors(arrays: Sequence[Any]) -> list[tf.Tensor]:
    """Returns eager tensors, which may share memory with `arrays`."""
    return [EagerTensor(array, "") for array in arrays]


def get_specs(arrays: Sequence[np.ndarray]) -> list[tf.TensorSpec]:
    """Returns a spec with the exact shape and dtype of each array."""
    return [tf.TensorSpec(array.shape, array.dtype) for array in arrays]


def add_batch_axis(*specs: Any) -> list[tf.TensorSpec]:
    """Returns each spec with a leading axis of unknown size."""
    return [tf.TensorSpec((None, *spec.shape), spec.dtype) for spec in specs]
