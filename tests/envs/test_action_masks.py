"""Each convention for action masks is read correctly, or raises an error that names the cause."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rdqn_tf
from rdqn_tf.envs import probe
from rdqn_tf.envs.actions import ActionCodec
from rdqn_tf.envs.spec import ActionSpec
from rdqn_tf.envs.task import Task
from rdqn_tf.envs.vector import read_env_spec
from tests.cue_envs import MAX_RETURN, BinaryCueEnv
from tests.envs.trait_envs import ACTION_SPACES


@given(st.lists(st.lists(st.booleans(), min_size=3, max_size=4), min_size=2, max_size=3))
def test_factored_mask_allows_actions_whose_components_are_all_valid(component_masks):
    codec = ActionCodec(spaces.MultiDiscrete([len(mask) for mask in component_masks]))
    expected = [
        all(mask[x] for mask, x in zip(component_masks, row, strict=True)) for row in codec.table
    ]
    for mask in (
        np.concatenate(component_masks),
        tuple(map(np.int8, component_masks)),
        component_masks,
        np.float32(expected),
    ):
        assert codec.convert_mask(mask).tolist() == expected
    batch = np.tile(np.concatenate(component_masks), (2, 1))
    assert codec.convert_mask(batch, batch_shape=(2,)).tolist() == [expected] * 2


def test_ambiguous_mask_requires_an_explicit_layout():
    codec, mask = ActionCodec(spaces.MultiDiscrete([2, 2])), np.int8([0, 1, 1, 1])
    with pytest.raises(rdqn_tf.UsageError, match=r"ambiguous.*'joint'.*'factored'"):
        codec.convert_mask(mask)
    assert codec.convert_mask(mask, "joint").tolist() == [False, True, True, True]
    for actual in (codec.convert_mask(mask, "factored"), codec.convert_mask((mask[:2], mask[2:]))):
        assert actual.tolist() == [False, False, True, True]


@pytest.mark.parametrize("space", [*ACTION_SPACES.values(), spaces.MultiBinary((1, 2))])
def test_deserialized_codec_has_the_same_actions(space):
    codec = ActionCodec(space)
    restored = ActionSpec.from_json(ActionSpec(codec).to_json()).codec
    actions = [restored.decode(row) for row in restored.table]
    assert all(map(space.contains, actions))
    assert list(map(codec.encode, actions)) == list(range(codec.action_count))


@pytest.mark.parametrize(
    ("make_mask", "message"),
    [
        (lambda env: [0, -np.inf], "only 0 and 1"),
        (lambda env: [1, 2], "only 0 and 1"),
        (lambda env: [1, 1, 1], "must have 2 entries"),
        (lambda env: [env.step_count != 5, 0], "allows no action"),
        (lambda env: [1, 1] if env.step_count < 5 else None, "is missing"),
        (lambda env: [1, 1] if env.step_count == 5 else None, "began without masks"),
    ],
)
def test_invalid_mask_raises_before_any_file_is_written(make_mask, message, tmp_path):
    with pytest.raises(rdqn_tf.UsageError, match=message):
        rdqn_tf.learn(
            lambda: BinaryCueEnv(make_info=lambda env: {"action_mask": make_mask(env)}),
            root_dir=tmp_path / "run",
        )
    assert not (tmp_path / "run").exists()


def test_final_observation_requires_no_mask():
    task = Task(
        lambda: BinaryCueEnv(
            make_info=lambda env: {"action_mask": [env.step_count < MAX_RETURN, 0]}
        )
    )
    rollout = list(probe.iterate_rollout(task.make_env(), 0, MAX_RETURN))
    assert [x["action_mask"].tolist() for x, _ in rollout] == [[1, 0]] * MAX_RETURN + [[1, 1]]


def test_masks_are_used_by_default_and_can_be_disabled_or_required():
    assert read_env_spec(Task("Taxi-v4")).action.mask_placement == "nested"
    assert read_env_spec(Task("Taxi-v4", action_mask=False)).action.mask_placement is None
    with pytest.raises(rdqn_tf.UsageError, match="returned no action mask"):
        Task(BinaryCueEnv, action_mask=True).make_env()
