"""Creates the `tf.distribute` strategy, for one device, several devices or several machines."""

from __future__ import annotations

import contextlib
import functools
import json
import os

import tensorflow as tf

from rdqn_tf.config.settings import Devices
from rdqn_tf.tf_compat import placement
from rdqn_tf.utils import ports
from rdqn_tf.utils.errors import RunError, UsageError
from rdqn_tf.utils.stderr import suppress_stderr

_LOCAL_HOSTS = ("localhost", "127.0.0.1", "[::1]")


def create_strategy(devices: Devices) -> tf.distribute.Strategy:
    """Configures the devices, and returns the strategy that uses them."""
    try:
        _configure_devices(devices)
    except RuntimeError:
        raise UsageError(
            "TensorFlow has already set up its devices in this process, so Devices.strategy and "
            "Devices.cpu_replicas cannot take effect. Start a new process."
        ) from None
    if devices.strategy == "multi_worker":
        if (devices.cpu_replicas or 1) > 1:
            raise UsageError(
                f"Devices.cpu_replicas must be 1 with the multi_worker strategy, "
                f"not {devices.cpu_replicas}."
            )
        return _create_cluster_strategy()
    if devices.cpu_replicas:
        return _get_mirrored_strategy(
            tuple(f"CPU:{index}" for index in range(devices.cpu_replicas))
        )
    return (
        _get_mirrored_strategy(None)
        if devices.strategy == "mirrored"
        else tf.distribute.get_strategy()
    )


def set_visible_devices(devices: Devices) -> None:
    """Hides the GPUs if `devices` selects the CPU."""
    if devices.strategy == "cpu" or devices.cpu_replicas:
        tf.config.set_visible_devices([], "GPU")


def _configure_devices(devices: Devices) -> None:
    set_visible_devices(devices)
    needs_gpu = devices.strategy in ("gpu", "mirrored") and not devices.cpu_replicas
    if needs_gpu and not placement.has_gpu():
        raise UsageError(
            f"The '{devices.strategy}' strategy needs a GPU, and TensorFlow sees none. Install "
            "the 'gpu' extra, or try replicas on the CPU with --cpu_replicas=2."
        )
    if devices.cpu_replicas:
        logical_devices = [tf.config.LogicalDeviceConfiguration()] * devices.cpu_replicas
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], logical_devices
        )


@functools.cache
def _get_mirrored_strategy(names: tuple[str, ...] | None) -> tf.distribute.Strategy:
    """Is cached, since a second strategy on the same devices would reuse the collective keys."""
    return tf.distribute.MirroredStrategy(names and list(names))


def limit_threads(intra_op_threads: int, inter_op_threads: int) -> None:
    """Sizes TensorFlow's thread pools, unless they are sized or running already.

    Args:
        intra_op_threads: The threads that one operation may be split over.
        inter_op_threads: The operations that may run at once.
    """
    threading = tf.config.threading
    if not threading.get_intra_op_parallelism_threads() and not os.getenv("TF_NUM_INTRAOP_THREADS"):
        with contextlib.suppress(RuntimeError):
            threading.set_intra_op_parallelism_threads(intra_op_threads)
            threading.set_inter_op_parallelism_threads(inter_op_threads)


def is_cluster(strategy: tf.distribute.Strategy) -> bool:
    """Returns whether other processes take part in each update."""
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Returns whether this process collects and writes the run directory."""
    return not is_cluster(strategy) or bool(strategy.extended.should_checkpoint)


def _create_cluster_strategy() -> tf.distribute.Strategy:
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        address = config["cluster"][config["task"]["type"]][config["task"]["index"]]
        hosts = {peer.rpartition(":")[0] for job in config["cluster"].values() for peer in job}
        port = int(address.rpartition(":")[2])
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            "The multi_worker strategy needs TF_CONFIG, such as\n"
            '  {"cluster": {"worker": ["a:2000", "b:2000"]},\n'
            '   "task": {"type": "worker", "index": 0}}'
        ) from None
    with suppress_stderr():
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    if hosts <= set(_LOCAL_HOSTS):  # TensorFlow listens on every interface, whatever the address.
        try:
            ports.bind_to_interface(port, ports.LOOPBACK)
        except OSError as error:
            raise RunError(f"Could not keep port {port} on loopback: {error}") from error
    return strategy
