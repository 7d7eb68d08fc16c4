"""Trains every combination of tasks, rules, hyperparameter values and seeds, and writes the report.

Running the command again resumes the sweep, and may add tasks, rules, axis values or seeds.
"""

from __future__ import annotations

from rdqn_tf.cli import command
from rdqn_tf.utils.errors import RunError


def main() -> None:
    """Parses the flags and runs the sweep."""
    parser = command.Parser("sweep", __doc__)
    parser.add_gin_flags()
    parser.add_pool_flags(seeds=10, first_seed=0)
    parser.add_list("--tasks", "names in gin/tasks/, paper/NAME, paths or Gymnasium ids")
    parser.add_grid_flags()
    flags = parser.parse_args()

    from rdqn_tf.experiments import pool, sweeps

    grid = sweeps.Grid(
        flags.gin_file,
        command.get_bindings(flags),
        flags.tasks,
        flags.rules,
        flags.axis,
        command.get_seeds(flags),
    )
    with pool.WorkerPool(flags.workers, flags.scheduler) as worker_pool:
        failure_count = sweeps.run_sweep(grid, flags.root_dir, worker_pool)

    from rdqn_tf.reporting import html_report

    print(html_report.write_report(flags.root_dir))
    if failure_count:
        raise RunError(f"{failure_count} of the runs failed. The report gives the reasons.")
