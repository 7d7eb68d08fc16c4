"""Searches for hyperparameters with Optuna, and writes the best configuration as a gin file.

Running the command again resumes the search, and a larger --trials extends it.
"""

from __future__ import annotations

from rdqn_tf.cli import command


def main() -> None:
    """Parses the flags and runs the search."""
    parser = command.Parser("tune", __doc__)
    parser.add_gin_flags()
    parser.add_pool_flags(seeds=3, first_seed=1000)
    parser.add_argument(
        "--search",
        action="append",
        required=True,
        metavar="KEY=RANGE",
        help="[a,b,c], uniform(low,high), log(low,high) or int(low,high); repeatable",
    )
    parser.add_argument("--trials", type=int, default=30, metavar="N", help="default 30")
    parser.add_argument(
        "--objective",
        default="eval_return",
        help="the score to maximize: eval_return (default), train_return or area_under_curve",
    )
    flags = parser.parse_args()

    from rdqn_tf.experiments import pool, search

    search_spec = search.Search(
        flags.gin_file,
        command.get_bindings(flags),
        flags.search,
        flags.trials,
        command.get_seeds(flags),
        flags.objective,
    )
    with pool.WorkerPool(flags.workers, flags.scheduler) as worker_pool:
        best_file = search.run_search(search_spec, flags.root_dir, worker_pool)
    print(f"Train the best: {command.format_command('rdqn_tf.train', gin_file=best_file)}")
