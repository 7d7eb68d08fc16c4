"""The architectures that `q_network` builds, and its argument validation."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rdqn_tf import networks
from rdqn_tf.envs.actions import ActionCodec
from rdqn_tf.networks import images
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.spaces import convert_to_nest


def test_dueling_and_layer_norm_match_numpy():
    box = spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf]))
    network = networks.q_network(box, 3, hidden=[4], layer_norm=True, dueling=True)
    observations = np.float32([[2.5, 4], [10, -1]])
    weights = {
        layer.units: layer.get_weights() for layer in network.layers if hasattr(layer, "units")
    }
    hidden = (
        np.stack([observations[:, 0] / 5 - 1, observations[:, 1]], axis=1) @ weights[4][0]
        + weights[4][1]
    )
    hidden = np.maximum((hidden - hidden.mean(1)[:, None]) / hidden.std(1)[:, None], 0)
    value, advantages = (hidden @ weights[units][0] + weights[units][1] for units in (1, 3))
    expected = value + advantages - advantages.mean(1)[:, None]
    np.testing.assert_allclose(network(observations), expected, atol=1e-4)


def test_dueling_penalty_matches_numpy_in_the_network_and_its_copy():
    original = networks.q_network(spaces.Discrete(2), 3, hidden=[], dueling_penalty=0.1)
    for network in (original, networks.copy_network(original)):
        kernel, bias = network.get_weights()
        outputs = kernel + bias
        np.testing.assert_allclose(
            network(np.arange(2)), outputs[:, :1] + outputs[:, 1:], atol=1e-6
        )
        np.testing.assert_allclose(network.losses, [0.05 * (outputs**2).sum(1).mean()], rtol=1e-5)


def test_discrete_observations_are_one_hot():
    network = networks.q_network(spaces.Discrete(3, start=5), 2, hidden=[], layer_norm=False)
    kernel, bias = network.get_weights()
    np.testing.assert_allclose(network(np.array([5, 6, 7])), kernel + bias, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "first_kernel_shape"),
    [
        ((4, 84, 84), (8, 8, 4, 32)),
        ((2, 48, 40, 3), (8, 8, 6, 32)),
        ((10, 10, 7), (3, 3, 7, 16)),
        ((8, 8, 12), (3, 3, 12, 16)),
        ((16, 10, 10), (3, 3, 16, 16)),
        ((6, 7, 20), (3, 3, 20, 16)),
        ((4, 128), (512, 8)),
    ],
)
def test_default_convolutions_depend_on_the_image_shape(shape, first_kernel_shape):
    network = networks.q_network(spaces.Box(0, 255, shape, np.uint8), 2, hidden=[8])
    assert network.trainable_weights[0].shape == first_kernel_shape


@pytest.mark.parametrize(
    ("shape", "is_stacked", "image_axes", "expected"),
    [
        ((10, 10, 12), False, "auto", "10×10 with 12 channels"),
        ((10, 10, 12), True, "auto", "10×12 with 10 channels"),
        ((10, 10, 12), False, "CHW", "10×12 with 10 channels"),
        ((2, 3, 3, 5), True, "HWC", "3×3 with 10 channels"),
        ((3, 4), False, "HW", "3×4 with 1 channel."),
        ((9, 9, 3), False, "CCC", None),
        ((8, 128), True, "auto", None),
    ],
)
def test_detected_or_explicit_image_axes_are_described(shape, is_stacked, image_axes, expected):
    space = spaces.Box(0, 255, shape, np.uint8)
    space.is_stacked = is_stacked
    descriptions = images.describe_images(
        networks.q_network(space, 2, hidden=[], image_axes=image_axes)
    )
    assert [expected in line for line in descriptions] == ([True] if expected else [])


@pytest.mark.parametrize("image_axes", ["HW", "XYZ", ["HWC", "HWC"], 3])
def test_invalid_image_axes_raise(image_axes):
    with pytest.raises(UsageError, match="image_axes"):
        networks.q_network(spaces.Box(0, 1, (9, 9, 3)), 2, image_axes=image_axes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"activation": "rleu"}, "activation must be one of .* Did you mean 'relu'"),
        ({"scaling": None}, "scaling must be one of observed, bounds, not None"),
        ({"layer_norm": 1}, "layer_norm must be True or False, not 1"),
        ({"memory": -1}, "memory must be an integer from 0 to 16,384, not -1"),
        ({"dueling_penalty": -0.5}, "dueling_penalty must be a number of 0 or more, not -0.5"),
        ({"hidden": [8, 0]}, r"hidden\[1\] must be an integer from 1 to 16,384, not 0"),
        ({"convolutions": [(8, 3, 1)]}, "convolutions has no effect"),
        ({"last_action": False}, "last_action has no effect"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(UsageError, match=f"q_network.{message}"):
        networks.q_network(spaces.Discrete(2), 2, **arguments)


def test_network_copy_shares_no_variables():
    space = spaces.Dict({"a": spaces.Box(0, 9, (2,)), "b": spaces.Box(0, 9, (6, 6, 1), np.uint8)})
    network = networks.q_network(space, 2)
    copy = networks.copy_network(network)
    assert not {*map(id, network.variables)} & {*map(id, copy.variables)}
    copy.set_weights(network.get_weights())
    batch = {key: value[None] for key, value in space.sample().items()}
    np.testing.assert_array_equal(copy(batch), network(batch))


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-3, 3)), min_size=1, max_size=3))
def test_action_table_lists_each_action_once(dimensions):
    sizes, starts = zip(*dimensions, strict=True)
    space = spaces.MultiDiscrete(sizes, start=starts)
    table = ActionCodec(space).table
    assert len(np.unique(table, axis=0)) == len(table) == np.prod(sizes)
    assert all(map(space.contains, table))


def test_unsupported_spaces_raise():
    with pytest.raises(UsageError, match="limit is 10,000"):
        ActionCodec(spaces.MultiDiscrete([1000] * 8))
    with pytest.raises(UsageError, match="Text"):
        convert_to_nest(spaces.Dict({"words": spaces.Text(5)}))
