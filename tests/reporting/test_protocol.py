"""The protocol description is correct for summaries of every format."""

from pathlib import Path

import pytest

from rdqn_tf.reporting import protocol, results
from tests.reporting.synthetic_sweep import write_run

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


def describe_evaluation(directory, *run_arguments):
    """Writes a run for each dict of `write_run` arguments, and describes their evaluation."""
    runs = []
    for index, arguments in enumerate(run_arguments):
        write_run(directory / str(index), **arguments)
        runs.append(results.read_run(directory / str(index)))
    return protocol.describe_protocol(runs)["Final evaluation"]


@pytest.mark.parametrize(
    ("format_name", "expected"),
    [
        ("format_1", ["CartPole-v1", "401 steps", "30 greedy episodes"]),
        ("format_2", ["Taxi-v4", "600 steps", "2 greedy episodes"]),
    ],
)
def test_protocol_of_a_stored_sweep(format_name, expected):
    (variant,) = results.load_sweep(DATA_DIRECTORY / format_name / "sweep")
    assert list(protocol.describe_protocol([variant.runs[0]]).values()) == expected


@pytest.mark.parametrize(
    "text",
    [
        "1 greedy episode",
        "30 greedy episodes, each capped at 2,000 steps",
        "1,200 greedy episodes, 1,100 of them capped at 2,000 steps",
    ],
)
def test_summary_without_structured_fields_is_migrated(text, tmp_path):
    assert describe_evaluation(tmp_path, {"eval_protocol": text}) == text


def test_structured_fields_are_merged_into_ranges_per_evaluation_setting(tmp_path):
    bindings = ["Run.eval_epsilon = 0.01", "Task.eval_kwargs = {'level': 30}"]
    description = describe_evaluation(
        tmp_path,
        {"eval_episodes": 40, "eval_capped_episodes": 0},
        {"eval_episodes": 1000, "eval_capped_episodes": 2, "eval_capped_lengths": [2000, 2500]},
        {"eval_episodes": 5, "eval_capped_episodes": 1, "bindings": bindings},
    )
    assert description.split("; or ") == [
        "40 to 1,000 greedy episodes, 0 to 2 of them capped at 2,000 to 2,500 steps",
        "5 episodes at ε = 0.01, level=30, 1 of them capped",
    ]
