"""A feed-forward network and its head, applied to observations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf
from tf_agents.networks import network as tf_agents_network

from rdqn_tf import returns
from rdqn_tf.agents.heads import Head
from rdqn_tf.agents.reward_scaler import RewardScaler
from rdqn_tf.agents.sequence_batch import SequenceBatch
from rdqn_tf.networks import scaling
from rdqn_tf.tf_compat import internals, placement

# Splits an observation into the network's input and the action mask.
Splitter = Callable[[Any], tuple[Any, Any]]

# Sample limits for one normalizer update. The statistics accumulate, so a small sample suffices.
_MAX_SAMPLE_ELEMENTS = 2**17
_MIN_SAMPLE_OBSERVATIONS, _MAX_SAMPLE_OBSERVATIONS = 32, 512


class QFunction(internals.RenamedAttributes, tf.Module):
    """Computes Q-values for observations with any batch dimensions, written "...".

    Args:
        network: A TF-Agents network or a Keras model.
        head: Interprets the network's outputs.
        observation_spec: The specs of one observation, with any action mask.
        splitter: Separates the action mask from an observation, if there is one.
        scales_rewards: Whether the network's outputs are normalized by a `RewardScaler`.

    Attributes:
        state_specs: The specs of the recurrent state. A feed-forward network has none.
        output_shape: The shape of the network's output for one observation.
        unit: The `RewardScaler` that holds the value scale, or None.
    """

    renamed_attributes: ClassVar = {"unit": "reward_scaler"}

    def __init__(
        self,
        network: Any,
        head: Head,
        observation_spec: Any,
        splitter: Splitter | None,
        scales_rewards: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.head, self.splitter = network, head, splitter
        self.reward_scaler = RewardScaler() if scales_rewards else None
        self.state_specs: tuple[tf.TensorSpec, ...] = ()
        input_spec = self.strip_mask(observation_spec)
        self._input_shapes = tuple(tuple(spec.shape) for spec in tf.nest.flatten(input_spec))
        if isinstance(network, tf_agents_network.Network):
            network.create_variables(input_spec)
        zeros = tf.nest.map_structure(lambda x: tf.zeros((1, *x.shape), x.dtype), input_spec)
        self.output_shape = self._call_network(zeros, training=False).shape[1:]

    @property
    def weights(self) -> list[tf.Variable]:
        """Every variable that the Q-values depend on."""
        return [
            *self.network.variables,
            *(self.reward_scaler.weights if self.reward_scaler else ()),
        ]

    @property
    def statistics(self) -> list[tf.Variable]:
        """The variables that `update_normalizer_statistics` assigns."""
        scalers: list[Any] = [
            *self._list_scalers(),
            *([self.reward_scaler] if self.reward_scaler else []),
        ]
        return [weight for scaler in scalers for weight in scaler.weights]

    def __call__(self, observation: Any) -> tuple[tf.Tensor, Any]:
        """Returns [..., A] Q-values, and the [..., A] boolean action mask or None."""
        outputs, action_mask = self.compute_outputs(observation)
        return self.head.q_values(self.denormalize_values(outputs)), action_mask

    def compute_outputs(self, observation: Any, training: bool = False) -> tuple[tf.Tensor, Any]:
        """Returns the network's normalized [..., outputs], and the action mask or None."""
        observation, action_mask = self._split_observation(observation)
        leaves = [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(observation)]
        batch_shape = tf.shape(leaves[0])[: leaves[0].shape.rank - len(self._input_shapes[0])]
        if batch_shape.shape == [1]:
            return self._call_network(observation, training), action_mask
        flat_leaves = [
            tf.reshape(leaf, (-1, *shape))
            for leaf, shape in zip(leaves, self._input_shapes, strict=True)
        ]
        outputs = self._call_network(tf.nest.pack_sequence_as(observation, flat_leaves), training)
        return tf.reshape(outputs, tf.concat([batch_shape, self.output_shape], axis=0)), action_mask

    def step(self, observation: Any, state: list[tf.Tensor]) -> tuple[tf.Tensor, Any, list[Any]]:
        """Runs the network for one timestep of N environments.

        Args:
            observation: A nest of [N, ...] tensors.
            state: One [N, ...] tensor for each of `state_specs`.

        Returns:
            The [N, outputs] in units of reward, the action mask or None, and the next state.
        """
        outputs, action_mask = self.compute_outputs(observation)
        return self.denormalize_values(outputs), action_mask, state

    def prepare_inputs(self, batch: SequenceBatch, trailing_steps: int = 0) -> Any:
        """Returns the input of `compute_outputs` for the first `T - trailing_steps` timesteps."""
        return tf.nest.map_structure(
            lambda x: returns.slice_time(x, 0, trailing_steps), batch.observation
        )

    def reshape_to_examples(self, values: tf.Tensor) -> tf.Tensor:
        """Reshapes [B, T, ...] to [B × T, ...], so that each timestep is a training example."""
        return merge_batch_and_time(values)

    def strip_mask(self, observation: Any) -> Any:
        """Returns an observation, or its specs, without the action mask."""
        return self.splitter(observation)[0] if self.splitter else observation

    def denormalize_values(self, outputs: tf.Tensor) -> tf.Tensor:
        """Multiplies the network's `outputs` by the value scale, which gives units of reward."""
        return outputs * self.reward_scaler.value_scale if self.reward_scaler else outputs

    def normalize_values(self, values: Any) -> Any:
        """Divides `values`, in units of reward, by the value scale."""
        return values / self.reward_scaler.value_scale if self.reward_scaler else values

    def mark_statistics_provisional(self) -> None:
        """Makes the next update replace the statistics, which came from another environment."""
        if self.reward_scaler:
            self.reward_scaler.discard_history()
        for scaler in self._list_scalers():
            scaler.mark_provisional()

    def update_normalizer_statistics(
        self, batch: SequenceBatch, reward_weights: Any, stages: scaling.UpdateStage
    ) -> None:
        """Updates the value scale and the observation normalizers.

        Args:
            batch: [B, T] timesteps.
            reward_weights: The weight of each sequence's rewards: a scalar or [B].
            stages: Which statistics to update.
        """
        if self.reward_scaler and scaling.UpdateStage.STATISTICS in stages:
            self.reward_scaler.update(batch.reward, reward_weights)
        if not self._list_scalers():
            return
        # The sequences are in random order, so the first timesteps are an unbiased sample.
        sample_size = _MAX_SAMPLE_ELEMENTS // sum(map(math.prod, self._input_shapes))
        sample_size = min(max(sample_size, _MIN_SAMPLE_OBSERVATIONS), _MAX_SAMPLE_OBSERVATIONS)
        is_valid = tf.reduce_any(batch.behavior_probs > 0, -1)  # μ is 0 at padding timesteps.
        is_valid = tf.reshape(is_valid, [-1])[:sample_size]
        valid_flags = tf.cast(is_valid, tf.int32)
        # The first valid timestep replaces each padding timestep, which keeps the shapes static.
        first_valid_index = tf.argmax(tf.cast(is_valid, tf.float32), output_type=tf.int32)
        indices = tf.where(is_valid, tf.range(tf.size(valid_flags)), first_valid_index)
        sample = tf.nest.map_structure(
            lambda x: placement.gather(merge_batch_and_time(x), indices), batch.observation
        )
        with scaling.enable_updates(tf.reduce_sum(valid_flags), stages):
            self.compute_outputs(sample)

    def _split_observation(self, observation: Any) -> tuple[Any, Any]:
        """Returns the network's input, and the boolean action mask or None."""
        if not self.splitter:
            return observation, None
        observation, action_mask = self.splitter(observation)
        action_mask = tf.cast(action_mask, tf.bool)
        # A final observation may have no valid action. Allowing all keeps its values finite.
        return observation, action_mask | ~tf.reduce_any(action_mask, axis=-1, keepdims=True)

    def _list_scalers(self) -> list[scaling.Scaler]:
        return [layer for layer in self.network.submodules if isinstance(layer, scaling.Scaler)]

    def _call_network(self, observation: Any, training: bool) -> tf.Tensor:
        """Maps [N, ...] observations without an action mask to [N, outputs]."""
        if isinstance(self.network, tf_agents_network.Network):
            return self.network(observation, step_type=None, network_state=(), training=training)[0]
        return self.network(observation, training=training)


def merge_batch_and_time(values: tf.Tensor) -> tf.Tensor:
    """Reshapes [B, T, ...] to [B × T, ...]."""
    return tf.reshape(values, (-1, *values.shape[2:]))
