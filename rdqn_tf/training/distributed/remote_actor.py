"""A remote actor, which collects for a learner in another process with its latest weights."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import reverb
from tf_agents.experimental.distributed import reverb_variable_container as containers

from rdqn_tf.collection.behavior_policy import BehaviorPolicy
from rdqn_tf.collection.collector import Collector
from rdqn_tf.config import differences
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.config.run_config import open_config
from rdqn_tf.config.settings import MAX_STEPS
from rdqn_tf.envs.vector import Episode
from rdqn_tf.replay import server
from rdqn_tf.replay.sequences import view_as_bytes
from rdqn_tf.training import builder, graphs
from rdqn_tf.training.distributed import actor_server, strategies
from rdqn_tf.training.distributed.actor_server import REFRESH_SECONDS
from rdqn_tf.training.model import Model
from rdqn_tf.utils.errors import RunError, UsageError
from rdqn_tf.utils.stderr import suppress_stderr

_CALL_TIMEOUT_SECONDS = 5


def run_actor(statements: Sequence[Statement], address: str) -> int:
    """Collects until the learner at `address` finishes, and returns the number of steps taken."""
    with open_config(statements) as config, contextlib.ExitStack() as cleanup:
        strategies.set_visible_devices(config.devices)
        config, run_envs = builder.probe_env(config, cleanup)
        model = Model(config, run_envs.spec)
        behavior_policy = graphs.trace_behavior_policy(model)
        server.bypass_proxy(address)
        envs = run_envs.open_training_envs(config.run.num_envs)
        # The seed is new entropy, so that a restarted actor does not repeat its episodes.
        stepper, seed_sequence = (
            behavior_policy.make_stepper(envs.env_count),
            np.random.SeedSequence(),
        )
        collector = Collector(envs, model.plan.sequence_spec, stepper, seed_sequence)
        client = _LearnerClient(model, behavior_policy, collector, address)
        while not client.is_learner_done:
            collector.collect(MAX_STEPS, client, client.poll_learner)
        return collector.step_count


class _LearnerClient:
    """An `ExperienceSink` that sends to an `ActorServer`, and fetches that server's weights."""

    def __init__(
        self, model: Model, behavior_policy: BehaviorPolicy, collector: Collector, address: str
    ) -> None:
        self._behavior_policy, self._collector, self._address = behavior_policy, collector, address
        self._timeout, self._env_name = model.config.actors.patience, model.config.task.name
        self._settings = actor_server.get_shared_settings(model)
        self._episodes: list[Episode] = []
        self._sent_step_count = self._weights_version = 0
        self.is_learner_done = False
        self._connect()
        self._oldest_weights_version = self._weights_version  # Among the unsent steps.

    def add_episode(self, step: int, episode: Episode) -> None:
        self._episodes.append(episode)

    def add_sequences(self, sequences: np.ndarray) -> None:
        step_count = self._collector.step_count - self._sent_step_count
        header = np.array([self._config_checksum, self._oldest_weights_version, step_count])
        episodes = np.frombuffer(json.dumps(self._episodes).encode(), np.uint8)
        try:
            self._send_item([header, episodes, view_as_bytes(sequences)])
        except server.CONNECTION_ERRORS:
            self._reconnect()
        self._sent_step_count, self._episodes = self._collector.step_count, []
        self._oldest_weights_version = self._weights_version

    def poll_learner(self) -> bool:
        """Fetches the weights if they are due, and returns whether the learner has finished."""
        if not self.is_learner_done and time.monotonic() - self._fetch_time >= REFRESH_SECONDS:
            try:
                self._fetch_weights()
            except server.CONNECTION_ERRORS:
                self._reconnect()
        return self.is_learner_done

    def _send_item(self, columns: list[np.ndarray]) -> None:
        # Each item needs a new writer, which fixes the shapes, since the number of episodes varies.
        with contextlib.closing(self._client.trajectory_writer(1, validate_items=False)) as writer:
            writer.append(columns)
            item = [column[-1] for column in writer.history]
            writer.create_item(actor_server.EXPERIENCE_TABLE, 1.0, item)
            while not self.is_learner_done:
                try:
                    return writer.flush(timeout_ms=int(2000 * REFRESH_SECONDS))
                except reverb.DeadlineExceededError:  # The queue is full, or the learner is gone.
                    self._fetch_weights()

    def _fetch_weights(self) -> None:
        message = server.call_with_timeout(_CALL_TIMEOUT_SECONDS, self._container.pull)
        config_checksum, update_count, is_done, progress, *weights = message
        if config_checksum != self._config_checksum:
            raise RuntimeError("Another learner has taken the port.")
        self._behavior_policy.set_state({"weights": weights, "progress": progress})
        self._weights_version, self.is_learner_done = int(update_count), bool(is_done)
        self._fetch_time = time.monotonic()

    def _reconnect(self) -> None:
        print(f"Lost the learner. Waiting up to {self._timeout:g} s for it.", flush=True)
        self._connect()

    def _connect(self) -> None:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                with suppress_stderr():
                    settings = server.call_with_timeout(_CALL_TIMEOUT_SECONDS, self._fetch_settings)
                    self._check_settings(settings)
                    self._fetch_weights()
                break
            except UsageError:
                raise
            except (*server.CONNECTION_ERRORS, LookupError, ValueError):
                if time.monotonic() > deadline:
                    raise RunError(
                        f"Timed out after {self._timeout:g} s waiting for a learner at "
                        f"{self._address} (Actors.patience={self._timeout:g})."
                    ) from None
                time.sleep(REFRESH_SECONDS)
        print(f"Collecting {self._env_name} for {self._address}.", flush=True)

    def _fetch_settings(self) -> Any:
        self._client = reverb.Client(self._address)
        self._client.server_info(timeout=1)
        self._container = containers.ReverbVariableContainer(self._address)
        (item,) = self._client.sample(actor_server.SETTINGS_TABLE, emit_timesteps=False)
        return json.loads(item.data[0].item())

    def _check_settings(self, learner_settings: dict[str, str]) -> None:
        heading = "The learner's settings differ from this actor's (learner -> actor):"
        differences.require_same(learner_settings, self._settings, heading)
        self._config_checksum = actor_server.compute_config_checksum(learner_settings)
