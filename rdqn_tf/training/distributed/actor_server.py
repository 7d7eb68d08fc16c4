"""The learner's side of remote collection: a Reverb server that actors connect to.

Its tables hold the settings that an actor must match, the latest weights, and a short queue of
experience. The learner dequeues only the steps that its next round needs, so the queue's rate
limiter holds the actors to `Run.updates_per_step`.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import statistics
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import reverb
import tensorflow as tf
from tf_agents.experimental.distributed import reverb_variable_container as containers

from rdqn_tf.collection.behavior_policy import BehaviorPolicy
from rdqn_tf.collection.collector import ExperienceSink, SourceLostError
from rdqn_tf.envs.vector import Episode
from rdqn_tf.replay import server
from rdqn_tf.replay.sequences import view_as_records
from rdqn_tf.training.model import Model
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.stderr import suppress_stderr

SETTINGS_TABLE, EXPERIENCE_TABLE = "settings", "experience"
REFRESH_SECONDS = 0.1
_QUEUE_SIZE = 4
_POLL_SECONDS = 0.002
_SHUTDOWN_DELAY_SECONDS = 1.0
# These keys, and those that they refer to, determine what the experience and the weights mean.
_SHARED_KEYS = (
    *(f"Task.{name}" for name in ("env", "kwargs", "time_limit", "wrappers", "ignore")),
    *(f"Task.{name}" for name in ("frame_stack", "last_actions", "action_mask", "clip_rewards")),
    *("Task.reset_options", "Run.network", "RDQNAgent.head", "RDQNAgent.horizon", "Replay.burn_in"),
)


def get_shared_settings(model: Model) -> dict[str, str]:
    """Returns the settings that a learner and its actors must agree on."""
    return {
        **model.config.get_operative_values(_SHARED_KEYS),
        **model.env_spec.describe(),
        "Replay.segment_length": str(model.plan.sequence_spec.training_length),
        "the weights' shapes": str([tuple(w.shape) for w in model.agent.q_function.weights]),
    }


def compute_config_checksum(settings: dict[str, str]) -> np.int64:
    """Returns the tag of every message, which detects another learner on the same port."""
    return np.int64(zlib.crc32(json.dumps(settings).encode()))


class ActorServer(contextlib.AbstractContextManager["ActorServer"]):
    """An `ExperienceSource` that receives its experience from remote actors."""

    def __init__(self, model: Model, behavior_policy: BehaviorPolicy) -> None:
        self._model, self._behavior_policy = model, behavior_policy
        self.step_count = self._update_count = 0
        self.has_env_failed = False
        self._policy_lags: list[int] = []
        self._publish_time = self._idle_seconds = 0.0
        self._has_published_end = False
        settings, actors = get_shared_settings(model), model.config.actors
        self._config_checksum = compute_config_checksum(settings)
        assert actors.port
        address = f"{_get_interface_address(actors.interface)}:{actors.port}"
        _check_port_free(actors.port)

        self._queue = reverb.Table.queue(EXPERIENCE_TABLE, _QUEUE_SIZE)
        message = map(tf.convert_to_tensor, self._make_weights_message())
        signature = list(map(tf.TensorSpec.from_tensor, message))
        weights_table = _make_single_item_table(containers.DEFAULT_TABLE, signature)
        tables = [self._queue, _make_single_item_table(SETTINGS_TABLE), weights_table]
        null_directory = Path(os.devnull)  # This server writes no checkpoint.
        self._server = server.start(tables, null_directory, None, actors.port, actors.interface)
        server.bypass_proxy(address)
        with suppress_stderr():
            self._client = reverb.Client(address)
            self._client.insert(json.dumps(settings), {SETTINGS_TABLE: 1.0})
            self._container = containers.ReverbVariableContainer(address)

    def collect(
        self, end_step: int, sink: ExperienceSink, should_pause: Callable[[], bool]
    ) -> None:
        while self.step_count < end_step:
            if self._queue.can_sample(1):
                self._receive_experience(sink)
                self._idle_seconds = 0.0
            else:
                self._wait_for_actors()
            if should_pause():
                return

    def publish_weights(self, update_count: int) -> None:
        self._update_count = update_count
        is_due = time.monotonic() - self._publish_time >= REFRESH_SECONDS
        if is_due or self._is_done() != self._has_published_end:
            self._container.push(self._make_weights_message())
            self._publish_time, self._has_published_end = time.monotonic(), self._is_done()

    def get_metrics(self) -> dict[str, float]:
        lags, self._policy_lags = self._policy_lags, []
        return {"trace/policy_lag": statistics.fmean(lags)} if lags else {}

    def get_state(self) -> dict[str, Any]:
        return {"steps": self.step_count}

    def set_state(self, state: dict[str, Any]) -> None:
        self.step_count = state["steps"]

    def __exit__(self, *_: Any) -> None:
        if self._has_published_end:  # An actor that missed it would wait for a restart.
            time.sleep(max(self._publish_time + _SHUTDOWN_DELAY_SECONDS - time.monotonic(), 0))
        server.stop(self._server)

    def _is_done(self) -> bool:
        return self.step_count >= self._model.config.run.steps

    def _make_weights_message(self) -> list[Any]:
        """Returns the checksum, update count, done flag, progress fraction and weights."""
        header = [self._config_checksum, np.int64(self._update_count), np.bool_(self._is_done())]
        policy_state = self._behavior_policy.get_state()
        return [*header, policy_state["progress"], *policy_state["weights"]]

    def _receive_experience(self, sink: ExperienceSink) -> None:
        with suppress_stderr():
            (item,) = self._client.sample(EXPERIENCE_TABLE, emit_timesteps=False)
        (config_checksum, weights_version, step_count), episodes, sequence_bytes = item.data
        if config_checksum != self._config_checksum:
            return
        self.step_count += int(step_count)
        self._policy_lags.append(max(self._update_count - int(weights_version), 0))
        for episode in json.loads(episodes.tobytes()):
            sink.add_episode(self.step_count, Episode(*episode))
        sequences = view_as_records(sequence_bytes.copy(), self._model.plan.sequence_spec.dtype)
        sequences["step"] = self.step_count
        sink.add_sequences(sequences)

    def _wait_for_actors(self) -> None:
        start_time, actors = time.monotonic(), self._model.config.actors
        time.sleep(_POLL_SECONDS)
        self._idle_seconds += time.monotonic() - start_time
        if self._idle_seconds > (timeout := actors.patience):
            raise SourceLostError(
                f"Timed out after {timeout:g} s waiting for actor data on port {actors.port} "
                f"(Actors.patience={timeout:g}). The run is saved at step {self.step_count:,}; "
                "restart it together with its actors."
            )


def _make_single_item_table(name: str, signature: Any = None) -> reverb.Table:
    fifo, limiter = reverb.selectors.Fifo, reverb.rate_limiters.MinSize(1)
    return reverb.Table(name, fifo(), fifo(), 1, limiter, signature=signature)


def _get_interface_address(interface: str) -> str:
    addresses = {
        name: entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET
    }
    checks.check_choice("Actors.interface", interface, addresses)
    return str(addresses[interface])


def _check_port_free(port: int) -> None:
    """gRPC would share a port with another gRPC server, and split the actors between them."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError as error:
            raise UsageError(f"Cannot use port {port} as Actors.port: {error.strerror}.") from None
