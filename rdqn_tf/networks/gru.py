"""A recurrent layer that unrolls over sequences and resets its state at each episode start."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from rdqn_tf.tf_compat import internals


class ResettableGRU(internals.RenamedAttributes, tf.keras.layers.Layer):
    """A gated recurrent unit (Cho et al. 2014) with a state of `units` elements."""

    renamed_attributes: ClassVar = {"loop_kernel": "recurrent_kernel"}

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}

    def build(self, input_shape: Any) -> None:
        width = 3 * self.units  # The update gate, the reset gate and the candidate state.
        self.kernel = self.add_weight(name="kernel", shape=(input_shape[0][-1], width))
        self.recurrent_kernel = self.add_weight(
            name="recurrent_kernel", shape=(self.units, width), initializer="orthogonal"
        )
        # The update gates start with time constants of 1 to 50 steps (Tallec and Ollivier 2018).
        bias = np.concatenate([np.linspace(-1, 4, self.units), np.zeros(2 * self.units)])
        self.bias = self.add_weight(
            name="bias", shape=(width,), initializer=tf.constant_initializer(bias)
        )

    def call(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        """Unrolls the GRU over T timesteps.

        Args:
            inputs: The [B × T, F] features, [B, T] flags that are true at the first timestep of an
                episode, and the [B, units] initial state.

        Returns:
            The [B × T, units] outputs and the [B, units] final state.
        """
        features, is_first, state = inputs
        input_projection = features @ self.kernel + self.bias
        recurrent_kernel = tf.identity(self.recurrent_kernel)

        def compute_next_state(state: tf.Tensor, projection: tf.Tensor, mask: tf.Tensor) -> Any:
            state *= mask
            input_update, input_reset, input_candidate = tf.split(projection, 3, -1)
            state_update, state_reset, state_candidate = tf.split(state @ recurrent_kernel, 3, -1)
            update_gate = tf.sigmoid(input_update + state_update)
            reset_gate = tf.sigmoid(input_reset + state_reset)
            return update_gate * state + (1 - update_gate) * tf.tanh(
                input_candidate + reset_gate * state_candidate
            )

        state_mask = 1 - tf.cast(is_first, features.dtype)
        if is_first.shape[1] == 1:  # Action selection needs no loop.
            return [compute_next_state(state, input_projection, state_mask)] * 2
        length = is_first.shape[1] or tf.shape(is_first)[1]
        input_projection = tf.reshape(input_projection, (-1, length, 3 * self.units))
        input_projection = tf.transpose(input_projection, (1, 0, 2))  # [T, B, 3 × units]
        projections = tf.TensorArray(features.dtype, length).unstack(input_projection)
        state_mask = tf.transpose(state_mask)[..., None]  # [T, B, 1]

        def loop_body(t: tf.Tensor, state: tf.Tensor, states: tf.TensorArray) -> tuple[Any, ...]:
            # Writing the previous state instead of the next one lets XLA vectorize the gates.
            next_state = compute_next_state(state, projections.read(t), state_mask[t])
            return t + 1, tf.ensure_shape(next_state, state.shape), states.write(t, state)

        _, final_state, previous_states = tf.while_loop(
            lambda t, *_: t < length,
            loop_body,
            (0, state, tf.TensorArray(features.dtype, length, element_shape=state.shape)),
            parallel_iterations=1,
            maximum_iterations=length,
        )
        outputs = tf.concat([previous_states.stack()[1:], final_state[None]], 0)
        return [tf.reshape(tf.transpose(outputs, (1, 0, 2)), (-1, self.units)), final_state]
