"""An `EnvSpec` survives a round trip through strict JSON."""

import json

import numpy as np
import pytest
import tree
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies

from rdqn_tf.envs.actions import ActionCodec
from rdqn_tf.envs.run_envs import RunEnvs
from rdqn_tf.envs.spec import ActionSpec, EnvSpec
from rdqn_tf.envs.task import Task
from tests.envs.trait_envs import ACTION_SPACES

INTEGER_DTYPES = ["int8", "uint8", "int32", "int64"]
BOX_DTYPES = [*INTEGER_DTYPES, "uint64", "bool", "float16", "float32", "float64"]


@st.composite
def draw_leaf_space(draw):
    space_class = draw(
        st.sampled_from([spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary])
    )
    is_box = space_class is spaces.Box
    shape = draw(array_strategies.array_shapes(min_dims=0 if is_box else 1, max_side=3))
    dtype = np.dtype(draw(st.sampled_from(BOX_DTYPES if is_box else INTEGER_DTYPES)))

    def draw_array(**elements):
        return draw(array_strategies.arrays(dtype, shape, elements=elements))

    if is_box:
        low, high = np.sort([draw_array(allow_nan=False) for _ in range(2)], axis=0)
        space = spaces.Box(np.asarray(low), np.asarray(high), dtype=dtype)
    elif space_class is spaces.MultiBinary:
        space = spaces.MultiBinary(draw(st.sampled_from([shape, shape[0]])))
    else:
        sizes = draw_array(min_value=1, max_value=9)
        start = draw_array(min_value=0 if dtype.kind == "u" else -9, max_value=9)
        if space_class is spaces.Discrete:
            space = spaces.Discrete(sizes.flat[0], start=start.flat[0], dtype=dtype)
        else:
            space = spaces.MultiDiscrete(sizes, dtype, start=start)
    if draw(st.booleans()):
        space.is_stacked = True
    return space


def nest_spaces(children):
    items = st.dictionaries(st.text(max_size=3), children, min_size=1, max_size=3)
    tuples = st.lists(children, min_size=1, max_size=3).map(spaces.Tuple)
    return tuples | items.map(lambda subspaces: spaces.Dict(list(subspaces.items())))


OBSERVATION_SPACES = st.recursive(draw_leaf_space(), nest_spaces, max_leaves=4)
ACTION_SPECS = st.builds(
    ActionSpec,
    st.sampled_from([*ACTION_SPACES.values(), spaces.MultiBinary((1, 2))]).map(ActionCodec),
    st.sampled_from([None, "inline", "nested"]),
    st.sampled_from([None, "joint", "factored"]),
)


def assert_round_trip_is_exact(expected):
    actual = EnvSpec.from_json(json.loads(json.dumps(expected.to_json(), allow_nan=False)))
    assert actual.describe() == expected.describe()
    assert actual.observation == expected.observation
    assert repr(actual.observation) == repr(expected.observation)  # It shows the order of keys.
    for leaves in zip(tree.flatten(actual.nest), tree.flatten(expected.nest), strict=True):
        for name in ("dtype", "shape", "low", "high", "n", "nvec", "start", "is_stacked"):
            np.testing.assert_array_equal(*(getattr(x, name, None) for x in leaves), strict=True)
    np.testing.assert_array_equal(actual.action.codec.table, expected.action.codec.table)
    assert actual.action.codec.space == expected.action.codec.space
    assert actual.action.mask_placement == expected.action.mask_placement
    assert actual.action.mask_layout == expected.action.mask_layout


@settings(max_examples=200)
@given(st.builds(EnvSpec, OBSERVATION_SPACES, ACTION_SPECS))
def test_json_round_trip_is_exact(spec):
    assert_round_trip_is_exact(spec)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Taxi-v4", "rdqn_tf/Pixelcopter-v0"])
def test_env_record_holds_a_compact_spec_with_the_frame_stack_marker(env_id):
    with RunEnvs(Task(env_id, frame_stack=64, last_actions=64), None) as envs:
        record = envs.describe()["env_spec"]
    assert_round_trip_is_exact(envs.spec)
    assert record == envs.spec.to_json()
    assert len(json.dumps(record)) < 800
    leaves = tree.flatten(EnvSpec.from_json(record).nest)
    assert sum(hasattr(leaf, "is_stacked") for leaf in leaves) == 1


def test_action_space_record_without_type_and_shape_is_read():
    discrete = {"sizes": [3], "start": -1, "dtype": "int64"}
    multi_discrete = {"sizes": [2, 3], "start": [[0], [1]], "dtype": "int8"}
    record = {"tuple": [discrete, multi_discrete]}
    spec = ActionSpec.from_json({"space": record, "mask_placement": None, "mask_layout": None})
    assert spec.codec.space.spaces == (
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2], [3]], np.int8, start=[[0], [1]]),
    )
