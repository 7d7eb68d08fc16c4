"""Validates the arguments of `RDQNAgent` that a declared constraint cannot describe."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from rdqn_tf.agents import schedules
from rdqn_tf.agents.exploration import Exploration
from rdqn_tf.agents.q_function import QFunction
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError

_PROBABILITIES = ("lambda_", "epsilon_greedy", "target_epsilon")
_TEMPERATURES = ("boltzmann_temperature", "target_temperature")
_MUTUALLY_EXCLUSIVE = (
    ("epsilon_greedy", "boltzmann_temperature"),
    ("target_epsilon", "target_temperature", "target_policy"),
)
# The number of positional arguments of each function, and an example for the error message.
_FUNCTIONS = {
    "target_policy": (1, "policy(inputs)"),
    "intrinsic_reward": (3, "bonus(observation, action, next_observation)"),
    "auxiliary_loss": (2, "loss(inputs, action)"),
}


def check_agent_arguments(arguments: Mapping[str, Any]) -> None:
    """Raises a `UsageError` unless the constructor's `arguments`, by name, are valid together."""
    gamma = arguments["gamma"]
    checks.check_number("RDQNAgent.gamma", gamma.numpy() if tf.is_tensor(gamma) else gamma, 0, 1)
    for group in _MUTUALLY_EXCLUSIVE:
        names = [name for name in group if arguments[name] is not None]
        if len(names) > 1:
            raise UsageError(
                f"To use RDQNAgent.{names[1]}, set RDQNAgent.{names[0]} = None. "
                f"It is {arguments[names[0]]!r}."
            )
    for name in (*_PROBABILITIES, *_TEMPERATURES):
        if name == "lambda_" or arguments[name] is not None:
            _check_scalar(name, arguments[name], arguments["progress"])
    for name, (argument_count, example) in _FUNCTIONS.items():
        if arguments[name] is not None:
            checks.check_callable(f"RDQNAgent.{name}", arguments[name], argument_count, example)
    if arguments["exploration"] is not None:
        _check_exploration(arguments["exploration"])


def check_networks(online: QFunction, target: QFunction, action_spec: Any) -> None:
    """Raises a `UsageError` unless both networks match `action_spec` and share no variable."""
    spec, *other_specs = tf.nest.flatten(action_spec)
    is_index = not other_specs and spec.dtype.is_integer and spec.shape == [] and spec.minimum == 0
    checks.require(is_index, "action_spec", "one integer with a minimum of 0", action_spec)
    expected = [online.head.num_outputs(int(spec.maximum) + 1)]
    for q_function in (online, target):
        shape = q_function.output_shape.as_list()
        checks.require(shape == expected, "The network's output", f"of shape {expected}", shape)
    online_ids = {id(variable) for variable in online.network.trainable_variables}
    if online_ids & {id(variable) for variable in target.network.variables}:
        raise UsageError(
            "The target network shares variables with q_network. Pass a separate target_q_network."
        )


def convert_like(name: str, value: Any, template: tf.Tensor) -> tf.Tensor:
    """Returns `value` as a tensor with the dtype of `template`.

    Raises:
        UsageError: If its static shape is incompatible with that of `template`.
    """
    tensor = tf.cast(tf.convert_to_tensor(value, dtype_hint=template.dtype), template.dtype)
    is_compatible = tensor.shape.is_compatible_with(template.shape)
    checks.require(is_compatible, name, f"of shape {template.shape}", tensor.shape)
    return tensor


def _check_scalar(name: str, value: object, progress: tf.Variable | None) -> None:
    if progress is None and isinstance(value, schedules.Schedule):
        raise UsageError(
            f"RDQNAgent.{name} is a schedule, so RDQNAgent.progress must be a variable, not None."
        )
    if name in _TEMPERATURES:
        schedules.check_scalar(f"RDQNAgent.{name}", value, checks.check_positive)
    else:
        schedules.check_scalar(f"RDQNAgent.{name}", value, checks.check_number, high=1)


def _check_exploration(exploration: Any) -> None:
    is_instance = isinstance(exploration, Exploration) and not isinstance(exploration, type)
    expected = "an instance with state_specs, step and get_metrics"
    checks.require(is_instance, "RDQNAgent.exploration", expected, exploration)
    specs = exploration.state_specs
    are_specs = isinstance(specs, list | tuple) and all(
        isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined() for spec in specs
    )
    expected = "a list of tf.TensorSpec with fully defined shapes"
    checks.require(are_specs, "RDQNAgent.exploration.state_specs", expected, specs)
