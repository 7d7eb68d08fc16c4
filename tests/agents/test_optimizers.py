import numpy as np
import pytest
import tensorflow as tf

from rdqn_tf.agents import optimizers, schedules


@pytest.mark.parametrize("xla", [False, True])
def test_weight_decay_follows_the_schedule_and_excludes_biases(xla):
    optimizer = optimizers.adam(tf.Variable(0.5), schedules.linear(0.2, 0), weight_decay=0.5)
    kernel, bias = tf.Variable([[4.0]]), tf.Variable([4.0])

    @tf.function(jit_compile=xla)
    def apply_update():
        optimizer.apply_gradients([(tf.ones_like(x), x) for x in (kernel, bias)])

    apply_update()
    # The size of Adam's first step is the learning rate, which is 0.1 at this progress.
    np.testing.assert_allclose([kernel[0, 0], bias[0]], [4 * 0.95 - 0.1, 3.9], rtol=1e-5)


@pytest.mark.parametrize(
    ("schedule", "learning_rates"),
    [
        (schedules.linear(0.4, 0.1, 0.5), [0.4, 0.25, 0.1]),
        (schedules.geometric(0.4, 0.1, 0.5), [0.4, 0.2, 0.1]),
    ],
)
def test_adam_follows_its_schedule(schedule, learning_rates):
    """Under a constant gradient, the size of each of Adam's steps is the learning rate."""
    progress, weight = tf.Variable(0.0), tf.Variable(0.0)
    adam = optimizers.adam(progress, schedule)
    for fraction, expected in zip((0, 0.25, 0.9), learning_rates, strict=True):
        progress.assign(fraction)
        weight.assign(0)
        adam.apply_gradients([(tf.constant(-1.0), weight)])
        assert weight.numpy() == pytest.approx(expected, rel=1e-3)


def test_the_huber_loss_is_quadratic_up_to_delta_and_then_linear():
    loss = optimizers.huber_loss(tf.constant([0.5, -3.0]), tf.zeros(2), delta=2.0)
    np.testing.assert_allclose(loss, [0.5 * 0.5**2, 2 * (3 - 2 / 2)])
