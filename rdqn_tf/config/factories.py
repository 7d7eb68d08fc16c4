"""Calls the network and optimizer factories that a configuration names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rdqn_tf.agents import heads, recurrent
from rdqn_tf.agents.q_function import QFunction, Splitter
from rdqn_tf.config.run_config import Config
from rdqn_tf.config.settings import RandomStream
from rdqn_tf.envs.spec import EnvSpec
from rdqn_tf.networks import inspection
from rdqn_tf.utils import checks


def make_observation_spec(env_spec: EnvSpec) -> Any:
    """Returns the nest of `tf.TensorSpec`s of one observation."""
    return tf.nest.map_structure(lambda part: tf.TensorSpec(part.shape, part.dtype), env_spec.nest)


def get_splitter(env_spec: EnvSpec) -> Splitter | None:
    """Returns the function that separates an action mask from its observation, if there is one."""
    return env_spec.action.split_observation if env_spec.action.mask_placement else None


def seed_initializers(config: Config) -> None:
    """Seeds Keras, so that the next network gets the initial weights of `Run.seed`."""
    tf.keras.utils.set_random_seed(config.run.get_seed(RandomStream.WEIGHTS))


def build_network(config: Config, env_spec: EnvSpec) -> Any:
    """Calls `Run.network` with the observation space and the head's number of outputs."""
    space, splitter = env_spec.observation, get_splitter(env_spec)
    output_count = _get_head(config).num_outputs(env_spec.action_count)
    arguments = (splitter(space)[0] if splitter else space, output_count)
    expected = "a function that returns a network, such as @q_network"
    return _call_factory("Run.network", config.run.network, arguments, "__call__", expected)


def build_q_function(config: Config, env_spec: EnvSpec) -> QFunction:
    """Returns a Q-function with the agent's architecture and the initial weights of `Run.seed`."""
    seed_initializers(config)
    with inspection.use_stateful_generators():
        network = build_network(config, env_spec)
    scales_rewards = config.agent["reward_scale_factor"] is None
    observation_spec, splitter = make_observation_spec(env_spec), get_splitter(env_spec)
    return recurrent.make_q_function(
        network, _get_head(config), observation_spec, splitter, scales_rewards
    )


def build_optimizer(config: Config, progress: tf.Variable) -> Any:
    """Calls `Run.optimizer` with the variable that holds the completed fraction of the run."""
    expected = "a function that returns an optimizer, such as @adam"
    factory = config.run.optimizer
    return _call_factory("Run.optimizer", factory, (progress,), "apply_gradients", expected)


def is_builtin(factory: Any) -> bool:
    """Returns whether this package defines `factory`."""
    return str(getattr(factory, "__module__", "")).startswith("rdqn_tf.")


def _get_head(config: Config) -> heads.Head:
    return heads.resolve_head(config.agent["head"], config.agent["td_errors_loss_fn"])


def _call_factory(
    name: str, factory: Callable[..., Any], arguments: tuple[Any, ...], method: str, expected: str
) -> Any:
    """Returns `factory(*arguments)`, which must have the attribute `method`."""
    try:
        result = factory(*arguments)
    except TypeError:
        if not is_builtin(factory):
            raise  # An error in the user's code keeps its traceback.
        result = None  # The factory belongs to another parameter.
    checks.require(hasattr(result, method), name, expected, factory)
    return result
