"""Times rejax's PQN on gymnax's Breakout. It takes one JSON argument and prints one JSON line.

The settings are those that Gallici et al. 2024 give for MinAtar, with Adam at a constant
learning rate.
"""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any

# The legacy CPU runtime is several times faster for this network.
os.environ["XLA_FLAGS"] = "--xla_cpu_use_thunk_runtime=false"

import flax.linen as nn
import jax
import rejax
from rejax import networks


class ConvQNetwork(networks.DiscreteQNetwork):
    """16 filters of 3×3 and 128 units, each followed by the LayerNorm that `layer_norm` enables."""

    layer_norm: tuple[bool, bool] = (True, True)

    @nn.compact
    def __call__(self, x: Any) -> Any:
        for layer, has_layer_norm in zip(
            (nn.Conv(16, (3, 3), padding="VALID"), nn.Dense(128)), self.layer_norm, strict=True
        ):
            x = layer(x)
            x = nn.relu(nn.LayerNorm()(x) if has_layer_norm else x).reshape(len(x), -1)
        return nn.Dense(self.action_dim)(x)


def main() -> None:
    job = json.loads(sys.argv[1])
    settings: dict[str, float] = {
        "num_envs": 128,
        "num_steps": 32,
        "num_minibatches": 32,
        "num_epochs": 2,
    }
    settings |= {"td_lambda": 0.65, "learning_rate": 5e-4, "max_grad_norm": 10.0}
    settings |= {"eps_start": 1.0, "eps_end": 0.05, "exploration_fraction": 0.1}
    pqn = rejax.PQN.create(env="Breakout-MinAtar", total_timesteps=job["steps"], **settings)
    network = networks.EpsilonGreedyPolicy(ConvQNetwork)(
        (), nn.relu, pqn.action_dim, layer_norm=tuple(job["layer_norm"])
    )
    pqn = pqn.replace(agent=network)
    iteration_count = job["steps"] // (128 * 32)

    def run_iterations(state: Any) -> Any:
        return jax.lax.fori_loop(
            0, iteration_count, lambda _, carry: pqn.train_iteration(carry), state
        )

    state = pqn.init_state(jax.random.PRNGKey(job.get("seed", 0)))
    compiled = jax.jit(run_iterations).lower(state).compile()
    start_time = time.perf_counter()
    state = jax.block_until_ready(compiled(state))
    seconds = time.perf_counter() - start_time
    result = {"seconds": seconds, "steps_per_second": iteration_count * 128 * 32 / seconds}
    if job.get("evaluate"):
        result["eval_return"] = float(pqn.eval_callback(pqn, state, state.rng)[1].mean())
    print(json.dumps(result))


if __name__ == "__main__":
    main()
