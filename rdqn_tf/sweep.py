"""Trains every combination of tasks, rules, axes and seeds, and writes the report.

The same command carries on, and may add rules or seeds.
"""

from __future__ import annotations

from rdqn_tf.support import checks, command


def main() -> None:
    """Reads the flags and runs the sweep."""
    parser = command.Parser("sweep", __doc__)
    parser.add_gin_flags()
    parser.add_pool_flags(seeds=10, first_seed=0)
    parser.add_list("--tasks", "names in gin/tasks/, paper/NAME, paths or Gymnasium ids")
    parser.add_grid_flags()
    flags = parser.parse_args()

    from rdqn_tf.experiments import grid, pool

    wanted = grid.Grid(
        flags.gin_file,
        command.bindings(flags),
        flags.tasks,
        flags.rules,
        flags.axis,
        command.seeds(flags),
    )
    with pool.Pool(flags.workers, flags.scheduler) as workers:
        failed = grid.run(wanted, flags.root_dir, workers)

    from rdqn_tf.experiments import page

    print(page.write(flags.root_dir))
    if failed:
        raise checks.RunError(f"{failed} of the runs failed. The report gives the reasons.")


if __name__ == "__main__":
    command.run(main)
