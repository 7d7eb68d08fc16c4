"""Builds the agent and the training plan of a configuration."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step

from rdqn_tf.agents.agent import RDQNAgent
from rdqn_tf.config import factories
from rdqn_tf.config.run_config import Config
from rdqn_tf.envs.spec import EnvSpec
from rdqn_tf.networks import inspection
from rdqn_tf.replay.sequences import ArraySpec
from rdqn_tf.tf_compat import internals, placement
from rdqn_tf.training.plan import TrainingPlan, compute_training_plan
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError


class Model:
    """The agent, with its specs, device and training plan. It opens no environment.

    Attributes:
        inference_q_function: A third network, outside the strategy, that the behavior policy and
            the exports trace.
        device: "CPU" or "GPU", where the agent trains.
        profile: Its `max_width` also covers the head's targets.
    """

    def __init__(
        self, config: Config, env_spec: EnvSpec, strategy: tf.distribute.Strategy | None = None
    ) -> None:
        self.config, self.env_spec = config, env_spec
        self.strategy = strategy or tf.distribute.get_strategy()
        self.observation_spec = factories.make_observation_spec(env_spec)
        with tf.device("CPU"):
            self.inference_q_function = factories.build_q_function(config, env_spec)
        is_small = placement.is_small(self.inference_q_function.network.trainable_variables)
        self._avoids_gpu = placement.has_gpu() and is_small and config.devices.strategy == "auto"
        self.device = "GPU" if placement.has_gpu() and not self._avoids_gpu else "CPU"
        factories.seed_initializers(config)
        with self.device_scope(), self.strategy.scope(), inspection.use_stateful_generators():
            self.agent = self._build_agent()
        self.profile = self._profile_network()
        self.plan = self._compute_plan()

    @property
    def has_custom_network(self) -> bool:
        """Whether `Run.network` is the user's factory, rather than `q_network`."""
        return not factories.is_builtin(self.config.run.network)

    def device_scope(self) -> contextlib.AbstractContextManager[Any]:
        """Returns a context that places this thread's operations on the agent's device."""
        return tf.device("CPU:0") if self._avoids_gpu else contextlib.nullcontext()

    def reseed(self, config: Config, env_spec: EnvSpec) -> Model:
        """Returns a model that shares this agent, reset to the initial weights of `config`.

        `config` and `env_spec` must describe the same agent.
        """
        model = copy.copy(self)
        model.config, model.env_spec = config, env_spec
        model.plan = model._compute_plan()
        factories.seed_initializers(config)
        network = factories.build_network(config, env_spec)
        self.agent.q_function.network.set_weights(network.get_weights())
        self.agent.initialize()
        return model

    def _build_agent(self) -> RDQNAgent:
        config, env_spec = self.config, self.env_spec
        progress = tf.Variable(0.0, trainable=False)
        agent = RDQNAgent(
            time_step.time_step_spec(self.observation_spec),
            tensor_spec.BoundedTensorSpec((), tf.int32, 0, env_spec.action_count - 1),
            factories.build_network(config, env_spec),
            factories.build_optimizer(config, progress),
            target_q_network=factories.build_network(config, env_spec),
            observation_and_action_constraint_splitter=factories.get_splitter(env_spec),
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
            progress=progress,
            # These apply only to a TF-Agents program's own loop, so gin must not set them here.
            emit_log_probability=False,
            debug_summaries=False,
            summarize_grads_and_vars=False,
            training_data_spec=None,
            **config.agent,
        )
        agent.initialize()
        internals.build_optimizer(agent.optimizer, agent.q_function.network.trainable_variables)
        return agent

    def _profile_network(self) -> inspection.NetworkProfile:
        config, q_function = self.config, self.inference_q_function
        profile = inspection.profile_network(
            lambda batch: q_function.compute_outputs(batch, training=True), self.observation_spec
        )
        if config.compatibility.requires_linear_output and self.has_custom_network:
            inspection.check_linear_output(profile)
        if profile.has_unseeded_random_ops and config.run.xla and config.run.deterministic:
            raise UsageError(
                "The network draws random numbers whose seed XLA ignores, so Run.xla = True cannot "
                "be combined with Run.deterministic."
            )
        target_size = q_function.head.target_size(self.env_spec.action_count, self.agent.horizon)
        return profile._replace(max_width=max(profile.max_width, target_size))

    def _compute_plan(self) -> TrainingPlan:
        q_function = self.inference_q_function
        weight_count = sum(w.shape.num_elements() for w in q_function.network.trainable_variables)
        state_specs = tuple(
            ArraySpec(tuple(spec.shape), np.dtype(spec.dtype.as_numpy_dtype), False)
            for spec in q_function.state_specs
        )
        plan = compute_training_plan(
            self.config, self.env_spec, self.profile.max_width, weight_count, state_specs
        )
        replica_count = self.strategy.num_replicas_in_sync
        name = "The sequences in Run.batch_size" if state_specs else "Run.batch_size"
        expected = f"a multiple of the {replica_count} replicas"
        checks.require(plan.example_count % replica_count == 0, name, expected, plan.example_count)
        return plan
