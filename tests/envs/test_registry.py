"""Ids resolve as in Gymnasium, and only a script's registrations are sent to other processes."""

import dataclasses
import runpy

import gymnasium
import pytest

import rdqn_tf
from rdqn_tf.envs import registry
from rdqn_tf.envs.task import Task
from tests.cue_envs import BinaryCueEnv


def register_variant(monkeypatch, base_id, env_id):
    registration = dataclasses.replace(gymnasium.spec(base_id), id=env_id)
    monkeypatch.setitem(gymnasium.registry, env_id, registration)
    return registration


def test_listed_ids_are_those_that_gymnasium_registers(monkeypatch):
    entry_points = {}

    def record_registration(id, entry_point, **_):
        entry_points[id] = str(entry_point)

    monkeypatch.setattr(gymnasium.envs.registration, "register", record_registration)
    runpy.run_path(gymnasium.envs.__file__)
    expected = {
        key for key, entry_point in entry_points.items() if entry_point.startswith("gymnasium.")
    }
    assert expected == registry.GYMNASIUM_IDS


@pytest.mark.parametrize("env_id", ["Taxi-v4", "rdqn_tf/Copy-v0", "tests.cue_envs:BinaryCue-v0"])
def test_importable_id_needs_no_registration_in_another_process(env_id):
    assert registry.get_portable_registration(env_id) is None


@pytest.mark.parametrize("base_id", ["CartPole-v1", "BinaryCue-v0"])
def test_scripts_registration_is_sent_to_another_process(base_id, monkeypatch):
    registration = register_variant(monkeypatch, base_id, "CartPole-v9")
    assert registry.get_portable_registration("CartPole-v9") == registration


def test_id_without_a_version_resolves_to_the_latest():
    assert registry.find_registration("CartPole").id == "CartPole-v1"
    assert registry.find_registration("rdqn_tf/Copy").id == "rdqn_tf/Copy-v0"


@pytest.mark.parametrize("env_id", ["CartPole-v7", "Unknown", "unknown/CartPole-v1", "a b!"])
def test_unknown_id_raises(env_id):
    with pytest.raises(rdqn_tf.UsageError, match=f"no environment with the id '{env_id}'"):
        registry.find_registration(env_id)


@pytest.mark.parametrize("env_id", ["CueDeterministic-v0", "highway-ramp-v0", "LunarLander2-v0"])
def test_users_id_that_resembles_a_packages_requires_no_extra(env_id, monkeypatch):
    register_variant(monkeypatch, "BinaryCue-v0", env_id)
    monkeypatch.setattr("importlib.util.find_spec", lambda *_: None)
    assert isinstance(Task(env_id).make_env().unwrapped, BinaryCueEnv)
