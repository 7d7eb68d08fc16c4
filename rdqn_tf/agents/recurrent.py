"""A recurrent Q-function, trained with burn-in as in R2D2 (Kapturowski et al. 2019)."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tf_agents.networks import network as tf_agents_network
from tf_agents.trajectories.time_step import StepType

from rdqn_tf.agents.heads import Head
from rdqn_tf.agents.policy_state import LAST_ACTION_SPEC, make_initial_state
from rdqn_tf.agents.q_function import QFunction, Splitter, merge_batch_and_time
from rdqn_tf.agents.sequence_batch import RecurrentInputs, SequenceBatch
from rdqn_tf.networks.cloning import check_keras, list_submodules
from rdqn_tf.networks.gru import ResettableGRU


def make_q_function(
    network: Any, head: Head, observation_spec: Any, splitter: Splitter | None, scales_rewards: bool
) -> QFunction:
    """Returns a `RecurrentQFunction` if `network` has a state, and otherwise a `QFunction`."""
    check_keras(network)
    q_function_class = RecurrentQFunction if _get_state_specs(network) else QFunction
    return q_function_class(network, head, observation_spec, splitter, scales_rewards)


class RecurrentQFunction(QFunction):
    """The Q-function of a `q_network` with a GRU, or of a TF-Agents network with a state.

    Each training example is a sequence. A plain observation, as opposed to `RecurrentInputs`, is
    evaluated as the first of an episode.
    """

    def __init__(self, network: Any, *arguments: Any) -> None:
        self._specs = _get_state_specs(network)  # The base class's constructor calls the network.
        super().__init__(network, *arguments)
        self.state_specs = tuple(self._specs)

    def compute_outputs(self, observation: Any, training: bool = False) -> tuple[tf.Tensor, Any]:
        if not isinstance(observation, RecurrentInputs):
            return super().compute_outputs(observation, training)
        network_input, action_mask = self._split_observation(observation.observation)
        outputs, _ = self._unroll(observation._replace(observation=network_input), training)
        return outputs, action_mask

    def step(self, observation: Any, state: list[tf.Tensor]) -> tuple[tf.Tensor, Any, list[Any]]:
        observation, action_mask = self._split_observation(observation)
        outputs, state = self._unroll(_make_one_step_inputs(observation, state), training=False)
        return self.denormalize_values(outputs[:, 0]), action_mask, state

    def prepare_inputs(self, batch: SequenceBatch, trailing_steps: int = 0) -> RecurrentInputs:
        """Also advances the stored state over the burn-in timesteps, without a gradient."""
        inputs = batch.recurrent_inputs
        assert inputs
        state = inputs.state
        if batch.burn_in:
            prefix = inputs.slice_time(0, batch.burn_in)
            prefix = prefix._replace(observation=self.strip_mask(prefix))
            state = [tf.stop_gradient(x) for x in self._unroll(prefix, training=False)[1]]
        return inputs.slice_time(batch.burn_in, -trailing_steps or None)._replace(state=list(state))

    def reshape_to_examples(self, values: tf.Tensor) -> tf.Tensor:
        """Returns `values` unchanged, since each sequence is a training example."""
        return values

    def strip_mask(self, observation: Any) -> Any:
        is_sequence = isinstance(observation, RecurrentInputs)
        return super().strip_mask(observation.observation if is_sequence else observation)

    def _call_network(self, observation: Any, training: bool) -> tf.Tensor:
        state = make_initial_state(self._specs, tf.shape(tf.nest.flatten(observation)[0])[0])
        return self._unroll(_make_one_step_inputs(observation, state), training)[0][:, 0]

    def _unroll(self, inputs: RecurrentInputs, training: bool) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns [B, T, outputs] and the final state, for `inputs` without an action mask."""
        network, is_first, actions = self.network, inputs.is_first, inputs.action
        if isinstance(network, tf_agents_network.Network):
            step_type = tf.where(is_first, StepType.FIRST, StepType.MID)
            state = tf.nest.pack_sequence_as(network.state_spec, inputs.state)
            outputs, state = network(inputs.observation, step_type, state, training=training)
            return outputs, tf.nest.flatten(state)
        hidden_state, stored_last_action = inputs.state
        last_actions = tf.concat([stored_last_action[:, None], actions[:, :-1] + 1], 1)
        last_actions = tf.where(is_first, 0, last_actions)
        observation = tf.nest.map_structure(merge_batch_and_time, inputs.observation)
        outputs, hidden_state = network(
            [observation, tf.reshape(last_actions, [-1]), is_first, hidden_state], training=training
        )
        outputs = tf.reshape(outputs, (-1, tf.shape(is_first)[1], outputs.shape[-1]))
        return outputs, [hidden_state, actions[:, -1] + 1]


def _make_one_step_inputs(observation: Any, state: list[tf.Tensor]) -> RecurrentInputs:
    """Returns [N, ...] observations as [N, 1] sequences that continue from `state`."""
    # TFLite cannot slice float64, so `x[:, None]` would not convert.
    observation = tf.nest.map_structure(lambda x: tf.expand_dims(x, 1), observation)
    shape = (tf.shape(state[0])[0], 1)
    return RecurrentInputs(observation, tf.zeros(shape, tf.bool), tf.zeros(shape, tf.int32), state)


def _get_state_specs(network: Any) -> list[tf.TensorSpec]:
    if isinstance(network, tf_agents_network.Network):
        return [tf.TensorSpec(x.shape, x.dtype) for x in tf.nest.flatten(network.state_spec)]
    gru_layers = [x for x in list_submodules(network) if isinstance(x, ResettableGRU)]
    return [tf.TensorSpec([gru_layers[0].units]), LAST_ACTION_SPEC] if gru_layers else []
