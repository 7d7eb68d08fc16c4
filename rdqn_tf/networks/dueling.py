"""Regularized dueling Q-learning (Daley et al. 2025), as a network's last layer."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


class PenalisedDueling(tf.keras.layers.Layer):
    """Maps [B, 1 + actions] inputs, a state value V and advantages A, to the Q-values V + A.

    The sum does not identify V and A, so the layer adds the loss `penalty × ½ (V² + ΣA²)`, which
    selects the solution of minimum norm. Stored Keras configs hold this class's name.
    """

    def __init__(self, penalty: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._penalty = penalty

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "penalty": self._penalty}

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        self.add_loss(self._penalty / 2 * tf.reduce_mean(tf.reduce_sum(inputs * inputs, -1)))
        return inputs[:, :1] + inputs[:, 1:]
