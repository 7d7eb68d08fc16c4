"""Opens a run's environments, and decides whether training may use several instances."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from rdqn_tf.envs import contents, interface, probe
from rdqn_tf.envs.fingerprint import EnvFingerprint
from rdqn_tf.envs.interface import Env
from rdqn_tf.envs.task import Task
from rdqn_tf.envs.task_vector import TaskVectorEnv
from rdqn_tf.envs.vector import get_env_spec
from rdqn_tf.envs.wrappers.action_mask import AUTO
from rdqn_tf.envs.wrappers.validation import find_validation_wrapper
from rdqn_tf.utils import global_random


class RunEnvs(contextlib.AbstractContextManager["RunEnvs"]):
    """Probes an environment, and then opens the instances to train on.

    Closing one instance may release a resource that all share, so none is closed before the run
    ends.

    Args:
        task: The configured task.
        requested_count: `Run.num_envs` if it is bound, and None for the default.
        seed: Seeds the global random generators while instances are built.
        allows_running_statistics: Whether to accept wrappers that normalize observations by
            running statistics.

    Attributes:
        task: The task with its automatic settings resolved.
        bindings: The values of the resolved settings, by gin key.
        spec: The observation and action spaces.
        fingerprint: Identifies the user's environment, before this package's wrappers.
    """

    def __init__(
        self,
        task: Task,
        requested_count: int | None,
        seed: int = 0,
        allows_running_statistics: bool = False,
    ) -> None:
        self.task, self._seed = task, seed
        self.bindings: dict[str, Any] = {}
        self.fingerprint = EnvFingerprint(contents.compute_digests(task.get_sources()))
        self._env_digests: dict[str, str] = {}
        global_random.set_seed(seed)
        with contextlib.ExitStack() as self._cleanup:
            self._env = env = self._open_instance()
            self.spec = get_env_spec(env)
            class_digests = contents.compute_digests(_get_classes(env))
            if task.is_instance or task.workers or task.is_known_isolated or requested_count == 1:
                list(probe.iterate_rollout(env, 0, 1))
            else:
                self._compare_instances(env, requested_count)
            if not allows_running_statistics:
                probe.check_no_running_statistics(env)
            if task.action_mask_source == AUTO:
                self._resolve_setting(
                    "action_mask_source", find_validation_wrapper(env).mask_source
                )
            digests = class_digests | self.fingerprint.digests
            self.fingerprint = dataclasses.replace(self.fingerprint, digests=digests)
            self.update_fingerprint()
            if self.task.allow_copies is False:
                self.bindings["Run.num_envs"] = 1
            self._cleanup = self._cleanup.pop_all()

    def update_fingerprint(self) -> None:
        """Removes from the fingerprint the objects that stepping the environment has changed."""
        current_digests = contents.compute_digests(_get_classes(self._env))
        current_digests |= contents.compute_digests(self.task.get_sources()) | self._env_digests
        self.fingerprint = self.fingerprint.drop_changed_digests(current_digests)

    def describe(self) -> dict[str, Any]:
        """Returns the JSON record by which a stored run or sweep recognizes this environment."""
        return {
            "spaces": self.spec.describe(),
            "actions": self.spec.action.to_json(),
            "env_spec": self.spec.to_json(),
            "env_fingerprint": self.fingerprint.to_json(),
        }

    def close_probe(self) -> None:
        """Closes the probed instance, for a run whose instances are in other processes."""
        self._cleanup.close()

    def open_training_envs(self, env_count: int) -> TaskVectorEnv:
        """Returns `env_count` instances, which stay open until this object is closed."""
        if self.task.workers:
            self.close_probe()
        instances = [self._env] if self.task.is_exclusive and not self.task.workers else []
        envs = TaskVectorEnv(self.task, env_count, self._seed, instances=instances)
        # The probed instances may be one object, whose wrappers must be unlinked in reverse order.
        probe_cleanup, self._cleanup = self._cleanup, contextlib.ExitStack()
        self._cleanup.callback(envs.close)
        self._cleanup.enter_context(probe_cleanup)
        return envs

    def __exit__(self, *_: Any) -> None:
        self._cleanup.close()

    def _open_instance(self) -> Env:
        return self._cleanup.enter_context(contextlib.closing(self.task.make_env()))

    def _compare_instances(self, env: Env, requested_count: int | None) -> None:
        """Resolves `Task.allow_copies`, and fingerprints what two new instances have in common."""
        try:
            other_env = self._open_instance()
        except Exception:
            if requested_count:
                raise
            # A license or a device allows one instance at a time.
            self.task = dataclasses.replace(self.task, one_at_a_time=True)
            self.bindings["Run.num_envs"] = 1
            return
        data_digests, other_digests = _compute_data_digests(env), _compute_data_digests(other_env)
        rollout, other_rollout = (
            list(probe.iterate_rollout(instance, 0, probe.ROLLOUT_LENGTH))
            for instance in (env, other_env)
        )
        if env.unwrapped is not other_env.unwrapped:  # A shared instance may already be used.
            later_digests = _compute_data_digests(env)
            self._env_digests = dict(
                data_digests.items() & other_digests.items() & later_digests.items()
            )
            is_reproducible = probe.are_nests_equal(rollout, other_rollout)
            behavior = probe.summarize_rollout(rollout) if is_reproducible else None
            digests = self.fingerprint.digests | self._env_digests
            self.fingerprint = EnvFingerprint(digests, behavior)
        if self.task.allow_copies is None:
            is_safe = probe.are_copies_safe(env, other_env, rollout, requested_count is not None)
            self._resolve_setting("allow_copies", is_safe)

    def _resolve_setting(self, name: str, value: Any) -> None:
        self.task = dataclasses.replace(self.task, **{name: value})
        self.bindings[f"Task.{name}"] = value


def _get_classes(env: Env) -> dict[str, Any]:
    layers = interface.iterate_layers(find_validation_wrapper(env).env)
    return {type(layer).__name__: type(layer) for layer in layers}


def _compute_data_digests(env: Env) -> dict[str, str]:
    """Returns digests of an instance's arrays and tables, such as those loaded from files."""
    objects = contents.iterate_objects({"instance": env.unwrapped})
    return {
        path: contents.compute_digest(value)
        for path, value in objects
        if path.startswith("instance") and contents.is_bulk_data(value)
    }
