"""Saves and loads the greedy policy as a SavedModel that depends only on TensorFlow."""

from __future__ import annotations

import contextlib
import functools
import glob
import itertools
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from rdqn_tf.agents import acting, policy_state
from rdqn_tf.agents.q_function import QFunction
from rdqn_tf.tf_compat.forks import check_not_forked
from rdqn_tf.utils import files
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.variables import assign_values

_GRAPH_FILENAME = "saved_model.pb"
_RESULT_NAMES = ("q_values", "action", "quantiles")

# Maps [N, ...] raw observations and the recurrent state to a result, followed by the next state.
StepFunction = Callable[[Any, list[tf.Tensor]], list[tf.Tensor]]


class GreedyFunctions(NamedTuple):
    """A greedy policy as TensorFlow functions, from a `QFunction` or from a SavedModel.

    Attributes:
        weights: The variables that the functions read.
        observation_spec: The specs of one observation.
        state_specs: The specs of one environment's recurrent state.
        q_values: Gives [N, A] Q-values, with −∞ for invalid actions.
        action: Gives [N, ...] greedy actions, with the values that `env.step` takes.
        quantiles: Gives [N, A, quantiles]. None unless the head has quantiles.
    """

    weights: list[tf.Variable]
    observation_spec: Any
    state_specs: Sequence[tf.TensorSpec]
    q_values: StepFunction
    action: StepFunction
    quantiles: StepFunction | None


class Exporter:
    """Traces a network's greedy policy once, and saves it with any weights.

    Args:
        q_function: The network to export. `save` overwrites its weights.
        observation_spec: The specs of one observation.
        action_table: [A, ...], the environment's action for each action index.
    """

    def __init__(
        self, q_function: QFunction, observation_spec: Any, action_table: np.ndarray
    ) -> None:
        self._q_function, self._action_table = q_function, action_table
        self._batch_spec = _name_batch_specs(observation_spec)
        self._batch_state_specs = [
            tf.TensorSpec((None, *spec.shape), spec.dtype, f"state_{index}")
            for index, spec in enumerate(q_function.state_specs)
        ]
        self._serialized_graph = b""
        self.functions = GreedyFunctions(
            q_function.weights,
            observation_spec,
            q_function.state_specs,
            functools.partial(self._compute_result, "q_values"),
            functools.partial(self._compute_result, "action"),
            functools.partial(self._compute_result, "quantiles")
            if hasattr(q_function.head, "quantiles")
            else None,
        )

    def save(self, directory: Path, weights: Sequence[np.ndarray]) -> None:
        """Writes a SavedModel with `weights`. It replaces `directory` only once it is complete."""
        assign_values(self._q_function.weights, weights)
        staging_directory = directory.with_name(f".{directory.name}.partial")
        shutil.rmtree(staging_directory, ignore_errors=True)
        if self._serialized_graph:  # The graph is constant, and takes most of the time to save.
            self._checkpoint.write(str(staging_directory / "variables" / "variables"))
            (staging_directory / _GRAPH_FILENAME).write_bytes(self._serialized_graph)
        else:
            self._trace_and_save(staging_directory)
        files.replace_directory(staging_directory, directory)

    def _trace_and_save(self, directory: Path) -> None:
        # The module tracks variables rather than Keras layers, which Keras would each trace.
        module = tf.Module()
        module.weights = self._q_function.weights
        state_specs = self._q_function.state_specs
        if state_specs:
            is_last_action = list(map(policy_state.is_last_action, state_specs))
            module.is_last_action = tf.Variable(is_last_action, trainable=False)
            module.initial_state = _make_tf_function(
                lambda batch_size: policy_state.make_initial_state(state_specs, batch_size),
                [tf.TensorSpec((), tf.int32)],
            )
        for name in _RESULT_NAMES:
            if function := getattr(self.functions, name):
                setattr(
                    module,
                    _get_attribute_name(name, bool(state_specs)),
                    self._wrap_function(function),
                )
        flat_specs = [*tf.nest.flatten(self._batch_spec), *self._batch_state_specs]
        signature = _make_tf_function(self._serve, flat_specs)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(directory), signature, options)
        # The fingerprint is optional, and later saves do not write one.
        (directory / "fingerprint.pb").unlink(missing_ok=True)
        self._checkpoint = tf.train.Checkpoint(module)
        self._serialized_graph = (directory / _GRAPH_FILENAME).read_bytes()

    def _wrap_function(self, function: StepFunction) -> Any:
        """Returns `function` as it is exported: it has a state only if the network is recurrent."""
        if not self._batch_state_specs:
            return _make_tf_function(
                lambda observation: function(observation, [])[0], [self._batch_spec]
            )

        def step(observations: Any, state: Any) -> tuple[tf.Tensor, list[tf.Tensor]]:
            result, *state = function(observations, list(state))
            return result, state

        return _make_tf_function(step, [self._batch_spec, self._batch_state_specs])

    def _compute_results(
        self, observation: Any, state: Sequence[tf.Tensor]
    ) -> tuple[dict[str, tf.Tensor], list[tf.Tensor]]:
        """Returns one timestep's results by name, and the state after the greedy action."""
        step = acting.compute_acting_step(self._q_function, observation, state)
        actions = step.inputs.greedy_actions
        results = {
            "action": tf.gather(self._action_table, actions),
            "q_values": step.inputs.masked_q_values,
        }
        if hasattr(self._q_function.head, "quantiles"):
            results["quantiles"] = self._q_function.head.quantiles(step.outputs)
        state_specs = self._q_function.state_specs
        return results, policy_state.record_last_action(step.state, state_specs, actions)

    def _compute_result(
        self, name: str, observation: Any, state: list[tf.Tensor]
    ) -> list[tf.Tensor]:
        results, state = self._compute_results(observation, state)
        return [results[name], *state]

    def _serve(self, *arrays: tf.Tensor) -> dict[str, tf.Tensor]:
        """Implements the serving signature, whose inputs and outputs are flat."""
        leaf_count = len(arrays) - len(self._batch_state_specs)
        observation = tf.nest.pack_sequence_as(self._batch_spec, arrays[:leaf_count])
        results, state = self._compute_results(observation, arrays[leaf_count:])
        return results | {f"next_state_{index}": array for index, array in enumerate(state)}


def load_export(directory: Path) -> GreedyFunctions:
    """Loads the SavedModel that an `Exporter` wrote to `directory`.

    Raises:
        UsageError: If it is missing or corrupt.
    """
    check_not_forked()
    try:
        with _provide_glob_safe_path(files.find_directory(directory)) as path:
            module = tf.saved_model.load(str(path))
    except (OSError, tf.errors.OpError):
        message = f"{directory} is missing or damaged. Run rdqn_tf.export to write it again."
        raise UsageError(message) from None
    is_recurrent = hasattr(module, "step")

    def get_step_function(name: str) -> Any:
        function = getattr(module, _get_attribute_name(name, is_recurrent), None)
        if function is None:
            return None
        if is_recurrent:
            return lambda observation, state: tf.nest.flatten(function(observation, state))
        return lambda observation, state: [function(observation)]

    batch_specs, _ = module.q_values.concrete_functions[0].structured_input_signature
    observation_spec, *state_specs = tf.nest.map_structure(
        lambda spec: tf.TensorSpec(spec.shape[1:], spec.dtype), batch_specs
    )
    state_specs = tf.nest.flatten(state_specs)
    if hasattr(module, "is_last_action"):
        last_action_flags = module.is_last_action.numpy()
    else:  # In format 2, every int32 state array is the last action.
        last_action_flags = [spec.dtype == tf.int32 for spec in state_specs]
    state_specs = [
        tf.TensorSpec(spec.shape, spec.dtype, policy_state.LAST_ACTION_SPEC.name) if flag else spec
        for spec, flag in zip(state_specs, last_action_flags, strict=True)
    ]
    step_functions = map(get_step_function, _RESULT_NAMES)
    return GreedyFunctions(list(module.weights), observation_spec, state_specs, *step_functions)


def _get_attribute_name(result_name: str, is_recurrent: bool) -> str:
    """Returns the name of the SavedModel's function that computes `result_name`."""
    return "step" if is_recurrent and result_name == "action" else result_name


def _make_tf_function(function: Callable[..., Any], input_signature: list[Any]) -> Any:
    return tf.function(function, input_signature, autograph=False)


@contextlib.contextmanager
def _provide_glob_safe_path(directory: Path) -> Iterator[Path]:
    """Yields `directory`, or a copy if TensorFlow would read it as a glob, as with "run[1]"."""
    if glob.escape(str(directory)) == str(directory) and "\\" not in directory.as_posix():
        yield directory
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        yield shutil.copytree(directory, Path(temporary_directory, "policy"))


def _name_batch_specs(observation_spec: Any) -> Any:
    """Returns batched specs named by path, with a suffix on names that would collide."""
    used_names: set[str] = set()

    def name_spec(path: tuple[Any, ...], spec: tf.TensorSpec) -> tf.TensorSpec:
        stem = re.sub(r"\W", "_", "_".join(["observation", *map(str, path)]), flags=re.ASCII)
        candidates = itertools.chain([stem], (f"{stem}_{index}" for index in itertools.count(1)))
        name = next(name for name in candidates if name.lower() not in used_names)
        used_names.add(name.lower())
        return tf.TensorSpec((None, *spec.shape), spec.dtype, name)

    return tree.map_structure_with_path(name_spec, observation_spec)
