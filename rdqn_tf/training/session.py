"""Starts, resumes or extends a run. Nothing is written until every check has passed."""

from __future__ import annotations

import contextlib
import shlex
import threading
from collections.abc import Sequence
from pathlib import Path

from rdqn_tf.collection.collector import Collector, ExperienceSource
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.config.run_config import open_config
from rdqn_tf.config.settings import RandomStream
from rdqn_tf.envs.run_envs import RunEnvs
from rdqn_tf.inference import export_migration, loading
from rdqn_tf.networks import images
from rdqn_tf.runs import checkpoints, migrations, resuming
from rdqn_tf.runs.logs import Logs
from rdqn_tf.runs.run_directory import RunDirectory
from rdqn_tf.tf_compat.forks import check_not_forked
from rdqn_tf.training import replay_factory
from rdqn_tf.training.builder import TrainingComponents, build_components
from rdqn_tf.training.callbacks import Callback
from rdqn_tf.training.distributed import strategies
from rdqn_tf.training.graphs import DEFAULT_GRAPH_CACHE, GraphCache
from rdqn_tf.training.trainer import Trainer
from rdqn_tf.utils import files, global_random, progress
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.signals import StopRequested, StopSignal

# A run seeds Keras and the global generators, and uses cached graphs, all of them process-wide.
TRAINING_LOCK = threading.RLock()
_ONE_INSTANCE_NOTICE = (
    "Stepping one instance, since instances may share state or depend on more than their seed. "
    "If they are independent, bind Task.allow_copies = True."
)


class Session:
    """One call of `train` or `learn`.

    Args:
        statements: The configuration.
        root_dir: The run directory. By default a new one under `runs/`.
        callbacks: Called after those of `Run.callbacks`.
        verbose: Whether to print the start-up message and the progress.
        stop_signal: Records Ctrl-C and SIGTERM.
        shows_directory: Whether the start-up message names the directory, which may be temporary.
        graph_cache: Holds the graphs of earlier runs.

    Attributes:
        trainer: None until training starts.
    """

    def __init__(
        self,
        statements: Sequence[Statement],
        root_dir: Path | str | None = None,
        callbacks: Sequence[Callback] = (),
        verbose: bool = True,
        stop_signal: StopSignal | None = None,
        shows_directory: bool = True,
        graph_cache: GraphCache = DEFAULT_GRAPH_CACHE,
    ) -> None:
        self._directory = directory = RunDirectory(root_dir) if root_dir else None
        self._resumed = directory if directory and directory.contains_run() else None
        self._statements = resuming.complete_statements(statements, self._resumed)
        self._callbacks, self._verbose, self._shows_directory = callbacks, verbose, shows_directory
        self._graph_cache = graph_cache
        self.stop_signal = stop_signal or StopSignal()
        self.trainer: Trainer | None = None

    def train(self) -> RunDirectory | None:
        """Returns the finished run's directory, or None on a cluster worker other than the chief.

        Raises:
            StopRequested: After a signal, once a checkpoint is written.
        """
        check_not_forked()
        with TRAINING_LOCK, global_random.preserve_state(), contextlib.ExitStack() as cleanup:
            config = cleanup.enter_context(open_config(self._statements))
            components = build_components(config, cleanup, self._graph_cache)
            learner, config = components.learner, components.model.config
            if learner.cluster and not strategies.is_chief(components.model.strategy):
                # The chief decides when to stop, and needs this worker until then.
                with self.stop_signal.install_handlers():
                    learner.join_cluster()
                    learner.cluster.follow_chief()
                return None
            if resumed := self._resumed:
                resuming.check_resumable(resumed, config, components.envs)
                if resumed.read_summary() and not resuming.is_extended(resumed, config):
                    learner.join_cluster()
                    learner.release_cluster()
                    self._print_message(
                        f"{resumed.path} is already finished. More steps extend it."
                    )
                    return resumed
                export_migration.check_unstored_spaces(resumed, components.exporter.functions)
            directory, self.trainer = self._open_run(components, cleanup)
            learner.join_cluster()
            shown_path = directory.path if self._shows_directory else None
            self._print_message(_format_start_message(self.trainer, shown_path))
            try:
                self.trainer.train(self._verbose)
            except StopRequested as stop:
                learner.release_cluster()
                stop.message = (
                    f"Stopped and saved at step {self.trainer.source.step:,}. To resume, run the "
                    f"same command with --root_dir={shlex.quote(str(directory.path))}"
                )
                raise
            learner.release_cluster()
            return directory

    def _open_run(
        self, components: TrainingComponents, cleanup: contextlib.ExitStack
    ) -> tuple[RunDirectory, Trainer]:
        """Locks and initializes the run directory, and restores any checkpoint."""
        model, config = components.model, components.model.config
        checkpoint = None
        if self._resumed:
            cleanup.enter_context(files.lock_directory(self._resumed.path))
            checkpoint = _load_checkpoint(self._resumed)
        _initialize_learner(components, checkpoint)
        collector = _open_collector(components, cleanup)

        title = f"{config.task.name}_{model.agent.rule.name}"
        directory = self._directory or RunDirectory.create_in_runs_directory(title)
        if not self._resumed:
            cleanup.enter_context(files.lock_directory(directory.path))
            if directory.contains_run():
                raise UsageError(f"Another process has just started a run in {directory.path}.")
        cleanup.enter_context(self.stop_signal.install_handlers())
        checkpoints.remove_partial_checkpoints(directory.checkpoints, checkpoint)
        reverb_directory = directory.checkpoints / checkpoints.REVERB_DIRECTORY
        buffer = replay_factory.open_replay_buffer(config, model.plan, reverb_directory, checkpoint)
        cleanup.callback(buffer.storage.close)
        first_format, envs = config.compatibility.first_format, components.envs
        directory.initialize(config.get_operative_statements(), envs.describe(), first_format)
        cleanup.callback(_update_env_record, directory, envs, first_format)
        logs = Logs(directory, checkpoint.state["logs"] if checkpoint else None)
        cleanup.callback(logs.close)
        trainer = Trainer(
            components, collector, buffer, logs, directory, self._callbacks, self.stop_signal
        )
        cleanup.callback(trainer.close)
        if checkpoint:
            trainer.checkpointer.restore(checkpoint.state)
        return directory, trainer

    def _print_message(self, message: str) -> None:
        if self._verbose:
            progress.print_text(message)


def check_config(
    statements: Sequence[Statement], graph_cache: GraphCache | None = None
) -> TrainingComponents:
    """Raises any usage error that training would raise, and returns the closed components."""
    statements = resuming.complete_statements(statements, None)
    with open_config(statements) as config, contextlib.ExitStack() as cleanup:
        components = build_components(config, cleanup, graph_cache)
        model = components.model
        loading.load_initial_weights(model.config, model.env_spec, model.agent.q_function)
        return components


def _load_checkpoint(directory: RunDirectory) -> checkpoints.Checkpoint | None:
    checkpoint = checkpoints.load_latest_checkpoint(directory.checkpoints)
    if not checkpoint and directory.summary_file.exists():
        raise UsageError(
            f"{directory.path} kept no checkpoint, so it cannot be extended. Start a new run from "
            "its weights with init_from."
        )
    return checkpoint


def _initialize_learner(
    components: TrainingComponents, checkpoint: checkpoints.Checkpoint | None
) -> None:
    """Loads the weights of `checkpoint` or of `Run.init_from`, and raises if they do not fit."""
    model, learner = components.model, components.learner
    config, q_function = model.config, model.agent.q_function
    if checkpoint:
        state = checkpoint.state
        if config.run.allow_env_changes:  # The stored attributes would undo the changes.
            state["source"] |= {"envs": None, "pickled_envs": None, "is_resumable": False}
        migrations.complete_migration(state, learner.variables)
        learner.set_state(state["learner"])
    elif weights := loading.load_initial_weights(config, model.env_spec, q_function):
        learner.initialize_weights(weights)
        components.behavior_policy.load(learner.get_weights(), 0.0)


def _open_collector(
    components: TrainingComponents, cleanup: contextlib.ExitStack
) -> ExperienceSource:
    model, config = components.model, components.model.config
    if config.actors.port is not None:
        if not replay_factory.uses_reverb(config):
            raise UsageError(
                "Actors need Reverb (Python 3.11 and Linux on x86-64), and no --deterministic."
            )
        from rdqn_tf.training.distributed.actor_server import ActorServer

        components.envs.close_probe()
        return cleanup.enter_context(ActorServer(model, components.behavior_policy))
    envs = components.envs.open_training_envs(config.run.num_envs)
    policy = components.behavior_policy.make_stepper(envs.env_count)
    seed_sequence = config.run.get_seed_sequence(RandomStream.COLLECTION)
    return Collector(envs, model.plan.sequence_spec, policy, seed_sequence)


def _update_env_record(directory: RunDirectory, envs: RunEnvs, first_format: int) -> None:
    """Lets the same call resume in this process, where training has mutated the user's objects."""
    previous_fingerprint = envs.fingerprint
    envs.update_fingerprint()
    if envs.fingerprint != previous_fingerprint:
        directory.write_env_record(envs.describe(), first_format)


def _format_start_message(trainer: Trainer, path: Path | None) -> str:
    model, step = trainer.model, trainer.source.step
    replica_count, port = model.strategy.num_replicas_in_sync, model.config.actors.port
    device = model.device if replica_count == 1 else f"{replica_count} {model.device} replicas"
    image_notices = images.describe_images(model.inference_q_function.network)
    return (
        f"Training {model.agent.rule.name} on {model.config.task.name} | {device} | "
        f"{trainer.source.replay_buffer.storage.name} replay"
        + (f" | {path}" if path else "")
        + (f" | actors on port {port}" if port else "")
        + (f" | resuming at step {step:,}" if step else "")
        + (f"\n{_ONE_INSTANCE_NOTICE}" if model.config.task.allow_copies is False else "")
        + "".join(f"\n{notice}" for notice in image_notices)
    )
