"""Writes run and sweep directories with known scores, without training."""

import itertools
import json

SEEDS = range(4)


def write_run(directory, score=0, bindings=(), **summary_overrides):
    """Writes a run of 8 episodes whose returns increase linearly to `score`."""
    directory.mkdir(parents=True)
    summary = {"env": "Synthetic-v0", "env_steps": 80, "eval_return": score, "train_return": score}
    summary |= {"eval_protocol": "30 greedy episodes", **summary_overrides}
    (directory / "summary.json").write_text(json.dumps(summary))
    config = ["Run.num_envs = 1", "Run.steps = 80", *bindings]
    (directory / "config.gin").write_text("\n".join(config))
    episode_rows = "".join(f"{10 * n},{score * n / 8},10\n" for n in range(1, 9))
    (directory / "episodes.csv").write_text(f"step,return,length\n{episode_rows}")
    metric_rows = f"40,return/eval,{score / 2}\n80,return/eval,{score}\n80,trace/length,2\n"
    (directory / "metrics.csv").write_text(f"step,name,value\n{metric_rows}")


def write_sweep(directory, task_scales, rule_offsets, seed_offsets_by_lambda):
    """Writes runs that score `task_scale * (10 + rule_offset + seed_offset)`."""
    variants = {}
    for task, rule, lambda_ in itertools.product(task_scales, rule_offsets, seed_offsets_by_lambda):
        path = f"{task}/{rule_offsets[rule]}/{lambda_}"
        axes = {"RDQNAgent.lambda_": lambda_} if lambda_ else {}
        variants[path] = {"task": task, "rule": rule, "axes": axes, "seeds": list(SEEDS)}
        for seed in SEEDS:
            offset = rule_offsets[rule] + seed_offsets_by_lambda[lambda_][seed]
            write_run(
                directory / path / f"seed_{seed}",
                task_scales[task] * (10 + offset),
                [f"Run.seed = {seed}"],
                eval_protocol=f"{30 + seed} greedy episodes, 30 of them capped at 2,000 steps",
            )
    (directory / "sweep.json").write_text(json.dumps({"format_version": 2, "variants": variants}))
