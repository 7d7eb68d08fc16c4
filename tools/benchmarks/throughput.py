"""Compares the training throughput of rdqn_tf with other DQN libraries. Run it on an idle machine.

rdqn_tf is timed over complete runs on the default replay storage, including logging, the final
evaluation and the warm-up. A peer gets its best result over a few settings, excluding its warm-up
and compilation.
"""

from __future__ import annotations

import importlib.util
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

from rdqn_tf.cli import command
from rdqn_tf.tf_compat import importing
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError
from tools.benchmarks import matmul_floor, sweep_speed
from tools.benchmarks.peers import launcher
from tools.section_parser import make_section_parser

BENCHMARK_FILE = "gin/benchmark.gin"
QUICK_START_FILE = "gin/cartpole_retrace.gin"
CARTPOLE = "Task.env = 'CartPole-v1'"
MINATAR = ("Task.env = 'MinAtar/Breakout-v1'", "q_network.hidden = [128]")
TRAIN_ARGUMENTS = ("-m", "rdqn_tf.train")
PEER_LABELS = {"sb3": "Stable-Baselines3", "sbx": "SBX", "tf_agents": "stock TF-Agents"}


class Throughput(NamedTuple):
    """Environment steps per second, and the fraction of the peak matmul rate that they use."""

    steps_per_second: float
    matmul_utilization: float


def measure_rdqn_tf(
    *bindings: str, files: tuple[str, ...] = (BENCHMARK_FILE,), repeats: int = 1
) -> Throughput:
    """Returns the median throughput of `repeats` runs. Warm-up steps take time but do not count."""
    importing.import_tensorflow(owns_process=True)
    from rdqn_tf.config import gin_files
    from rdqn_tf.training.session import Session

    throughputs = []
    for seed in range(repeats):
        with tempfile.TemporaryDirectory() as root:
            statements = gin_files.read_config(files, [*bindings, f"Run.seed = {seed}"])
            session = Session(statements, root, verbose=False)
            session.train()
            summary = json.loads(Path(root, "summary.json").read_text())
        assert session.trainer
        model = session.trainer.model
        update_rate = summary["updates"] / summary["seconds"]
        matmul_rate = update_rate * matmul_floor.count_multiplications_per_update(model)
        step_rate = update_rate / model.config.run.updates_per_step
        throughputs.append(Throughput(step_rate, matmul_rate / matmul_floor.measure_peak_rate()))
    return statistics.median_low(throughputs)


def measure_peer(
    library: str,
    steps: int,
    settings: list[tuple[int, int]],
    env: str = "CartPole-v1",
    hidden: tuple[int, ...] = (64,),
    batch_size: int = 64,
    steps_per_update: int = 1,
) -> float:
    """Returns the best steps/s over `settings`, which are (env_count, thread_count) pairs."""
    return max(
        launcher.run_peer(
            library,
            env=env,
            hidden=hidden,
            env_count=env_count,
            thread_count=thread_count,
            steps=steps,
            untimed_steps=768,
            fused_adam=library == "sb3",
            arguments={
                "buffer_size": 50_000,
                "learning_starts": 256,
                "batch_size": batch_size,
                "train_freq": 256 // env_count,
                "gradient_steps": 256 // steps_per_update,
                "target_update_interval": 256 * steps_per_update,
            },
        )["steps_per_second"]
        for env_count, thread_count in settings
    )


def print_comparison(label: str, throughput: Throughput, peer_rates: dict[str, float]) -> None:
    rate, utilization = throughput
    speedups = "; ".join(
        f"{PEER_LABELS[library]} {peer_rate:,.0f}, {rate / peer_rate:.2f}×"
        for library, peer_rate in peer_rates.items()
    )
    print(f"{label}: {rate:,.0f} steps/s, {utilization:.0%} of peak matmul rate; {speedups}")


def compare_with_tf_agents() -> None:
    rate = launcher.run_peer("tf_agents", steps=1_500)["steps_per_second"]
    print_comparison(BENCHMARK_FILE, measure_rdqn_tf(repeats=3), {"tf_agents": rate})


def compare_with_sbx_and_sb3() -> None:
    sbx_rate = measure_peer("sbx", 60_000, [(16, 1), (32, 1)])
    throughput = measure_rdqn_tf(repeats=3)
    sb3_rate = measure_peer("sb3", 5_000, [(16, 1)])
    print_comparison(BENCHMARK_FILE, throughput, {"sbx": sbx_rate, "sb3": sb3_rate})


def compare_interleaved(cases: dict[str, Callable[[], float]]) -> None:
    """Prints each case's time relative to the first case's.

    The cases are interleaved and paired by repetition, because the machine's speed drifts.
    """
    repetitions = [{name: measure() for name, measure in cases.items()} for _ in range(7)]
    baseline = next(iter(cases))
    for name in cases:
        rate = statistics.median(rates[name] for rates in repetitions)
        ratios = [rates[baseline] / rates[name] for rates in repetitions]
        summary = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name}: {rate:,.0f} steps/s; {summary} the time of {baseline}")


def make_case(*bindings: str, rule: str = "retrace") -> Callable[[], float]:
    """Returns a function that measures the steps/s of a shortened benchmark run."""
    files = (BENCHMARK_FILE, f"gin/rules/{rule}.gin")
    bindings = (*bindings, "Run.steps = 150000", "Run.evaluations = 0")
    return lambda: measure_rdqn_tf(*bindings, files=files).steps_per_second


def compare_horizons() -> None:
    cases = [("dqn", 1), *itertools.product(("retrace", "qm_general_q_beta", "rbis"), (8, 32))]
    compare_interleaved(
        {
            f"{rule} at horizon {horizon}": make_case(f"RDQNAgent.horizon = {horizon}", rule=rule)
            for rule, horizon in cases
        }
    )


def compare_replay_storages() -> None:
    compare_interleaved(
        {"Reverb": make_case(), "--deterministic": make_case("Run.deterministic = True")}
    )


def compare_single_env() -> None:
    throughput = measure_rdqn_tf("Run.num_envs = 1", "Run.steps = 50000")
    print_comparison("one environment", throughput, {"sb3": measure_peer("sb3", 5_000, [(1, 1)])})


def compare_defaults() -> None:
    """SBX has the same layer widths, but neither layer normalization nor a dueling head."""
    peer_rates = {"sbx": measure_peer("sbx", 40_000, [(16, 1), (32, 1)], hidden=(64, 64))}
    print_comparison("the defaults", measure_rdqn_tf(CARTPOLE, files=(), repeats=3), peer_rates)
    throughput = measure_rdqn_tf(files=(QUICK_START_FILE,), repeats=3)
    print_comparison(QUICK_START_FILE, throughput, peer_rates)


def compare_widths() -> None:
    """Uses the default training loop, and the same plain MLP in both libraries."""
    for width in (64, 96, 160, 224, 256, 512):
        steps = min(60_000, 1_500_000_000 // width**2)
        bindings = (
            f"q_network.hidden = [{width}, {width}]",
            "q_network.layer_norm = False",
            f"Run.steps = {steps}",
        )
        throughput = measure_rdqn_tf(CARTPOLE, *bindings, files=())
        peer_rates = {"sbx": measure_peer("sbx", steps // 2, [(16, 1)], hidden=(width, width))}
        print_comparison(f"{width}×{width}", throughput, peer_rates)
        if width == 256:
            print_comparison(f"256×256 on {BENCHMARK_FILE}", measure_rdqn_tf(*bindings), peer_rates)


def compare_api_with_cli() -> None:
    """Times a new process for each, from start to exit."""
    program = f"import rdqn_tf; rdqn_tf.learn(gin_files=[{QUICK_START_FILE!r}], verbose=False)"
    for name, arguments in (
        ("learn", ["-c", program]),
        ("train", [*TRAIN_ARGUMENTS, f"--gin_file={QUICK_START_FILE}"]),
    ):
        with tempfile.TemporaryDirectory() as root:
            start_time = time.perf_counter()
            subprocess.run([sys.executable, *arguments], cwd=root, check=True, capture_output=True)
            seconds = time.perf_counter() - start_time
            print(f"{QUICK_START_FILE} through {name}: {seconds:.1f} s in total")


def make_short_run_bindings(steps: int) -> tuple[str, ...]:
    """Returns the replay and evaluation settings for a run of a few seconds."""
    return (
        *(f"Run.steps = {steps}", "Run.warmup_steps = 0", "Replay.capacity = 50000"),
        *("Run.evaluations = 0", "Run.final_episodes = 1", "Task.eval_time_limit = 100"),
    )


def compare_on_pixels() -> None:
    """Both libraries use the network of Mnih et al. 2015, or MinAtar's standard network."""
    matched = ("Run.batch_size = 32", "Run.updates_per_step = 0.25", "q_network.layer_norm = False")
    minatar = (*MINATAR, "Run.num_envs = 32", "Replay.segment_length = 32")
    for env, steps, bindings, files in (
        ("rdqn_tf/Pixelcopter-v0", 12_000, (), ("gin/paper/pixelcopter.gin",)),
        ("MinAtar/Breakout-v1", 40_000, minatar, ()),
        ("ALE/Pong-v5", 4_000, (), ("gin/tasks/atari.gin",)),
    ):
        throughput = measure_rdqn_tf(
            *bindings, *matched, *make_short_run_bindings(steps), files=files
        )
        rate = measure_peer(
            "sb3", steps // 3, [(16, 1), (16, 2)], env, batch_size=32, steps_per_update=4
        )
        print_comparison(env, throughput, {"sb3": rate})


def compare_with_pqn() -> None:
    """Compares training samples per second, with the same layers and batch size."""
    batch_size, updates_per_step, pqn_epochs = 128, 0.02, 2
    step_rate, utilization = measure_rdqn_tf(
        *MINATAR,
        *(f"Run.batch_size = {batch_size}", f"Run.updates_per_step = {updates_per_step}"),
        *("Run.num_envs = 64", "Run.updates_per_round = 32"),
        *make_short_run_bindings(300_000),
        files=(),
    )
    pqn_result = launcher.run_peer("pqn", steps=250_000, layer_norm=[False, True])
    rate = step_rate * updates_per_step * batch_size
    pqn_rate = pqn_result["steps_per_second"] * pqn_epochs
    print(
        f"MinAtar at batch {batch_size}: {rate:,.0f} samples/s, {utilization:.0%} of peak matmul "
        f"rate; rejax's PQN {pqn_rate:,.0f}, {rate / pqn_rate:.2f}×"
    )


def start_training(root: str, *flags: str) -> subprocess.Popen[str]:
    flags = (f"--gin_file={BENCHMARK_FILE}", *flags, f"--root_dir={root}")
    arguments = [sys.executable, *TRAIN_ARGUMENTS, *flags]
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, text=True)


def measure_startup() -> None:
    with tempfile.TemporaryDirectory() as root:
        start_time = time.perf_counter()
        start_training(root, "--help").wait()
        print(f"--help: {time.perf_counter() - start_time:.2f} s")
        start_time, metrics_file = time.perf_counter(), Path(root, "metrics.csv")
        with start_training(root) as process:
            while not (metrics_file.exists() and "learning/loss" in metrics_file.read_text()):
                assert process.poll() is None
                time.sleep(0.02)
            print(f"command to the first logged update: {time.perf_counter() - start_time:.1f} s")
            process.terminate()


def measure_scaling() -> None:
    """Prints the throughput and the memory usage as the run and the replay buffer grow."""
    for factor in (1, 10):
        flags = (f"--steps={200_000 * factor}", f"--gin_param=Replay.capacity={50_000 * factor}")
        with tempfile.TemporaryDirectory() as root, start_training(root, *flags) as process:
            rss_megabytes = []
            while process.poll() is None:
                rss_megabytes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
                time.sleep(0.25)
            summary = json.loads(Path(root, "summary.json").read_text())
        rate = summary["updates"] / summary["seconds"]
        usage = ", ".join(
            f"{rss_megabytes[int(len(rss_megabytes) * fraction)]:.0f}"
            for fraction in (0.5, 0.7, 0.9)
        )
        print(
            f"replay buffer and run ×{factor}: {rate:,.0f} steps/s; "
            f"{usage} MB at 50, 70 and 90% of the time"
        )


SECTIONS: dict[str, Callable[[], None]] = {
    "stock": compare_with_tf_agents,
    "headline": compare_with_sbx_and_sb3,
    "defaults": compare_defaults,
    "widths": compare_widths,
    "one_env": compare_single_env,
    "pixels": compare_on_pixels,
    "pqn": compare_with_pqn,
    "api": compare_api_with_cli,
    "sweep": sweep_speed.compare_with_commit,
    "horizons": compare_horizons,
    "stores": compare_replay_storages,
    "start": measure_startup,
    "scale": measure_scaling,
}


def main() -> None:
    sections = make_section_parser(__doc__, SECTIONS).parse_args().sections
    for module, extra in (("minatar", "minatar"), ("ale_py", "atari")):
        if {"pixels", "pqn"} & {*sections} and not importlib.util.find_spec(module):
            raise checks.make_missing_extra_error("Benchmarking image observations", extra)
    if {"stock", "stores", "sweep"} & {*sections} and not importlib.util.find_spec("reverb"):
        raise UsageError("The sections stock, stores and sweep require Reverb, on Python 3.11.")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    for section in sections:
        SECTIONS[section]()


if __name__ == "__main__":
    command.run_command(main)
