"""Runs Stable-Baselines3, SBX or RecurrentPPO.

`launcher.run_peer` starts this module in the peer's virtual environment. It takes one JSON argument
and prints one JSON line.
"""

from __future__ import annotations

import json
import sys
import time
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common import evaluation, torch_layers, vec_env

import rdqn_tf.envs  # noqa: F401


class MinAtarFeaturesExtractor(torch_layers.BaseFeaturesExtractor):
    """16 filters of 3×3 and 128 units, as in gin/tasks/minatar.gin."""

    def __init__(self, space: Any) -> None:
        super().__init__(space, 128)
        nn = torch.nn
        convolution = (nn.Conv2d(space.shape[2], 16, 3), nn.ReLU(), nn.Flatten())
        self.layers = nn.Sequential(*convolution, nn.Linear(16 * 8 * 8, 128), nn.ReLU())

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations.permute(0, 3, 1, 2))


def make_env(env_id: str, time_limit: int | None = None) -> Any:
    env: gymnasium.Env
    if env_id.startswith("MinAtar"):
        import minatar.gym

        if env_id not in gymnasium.registry:
            minatar.gym.register_envs()
    if env_id.startswith("ALE/"):
        import ale_py  # noqa: F401

        env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(env_id, frameskip=1))
        return gymnasium.wrappers.FrameStackObservation(env, 4)
    if env_id == "rdqn_tf/Pixelcopter-v0":
        return gymnasium.wrappers.FrameStackObservation(gymnasium.make(env_id, grayscale=True), 4)
    env = gymnasium.make(env_id, max_episode_steps=time_limit)
    if "MiniGrid" in env_id:  # Its 7×7 image is too small for CnnPolicy, and its mission is text.
        env = gymnasium.wrappers.FilterObservation(env, ["image", "direction"])
    if isinstance(env.observation_space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        env = gymnasium.wrappers.FlattenObservation(env)
    return env


def patch_sbx_dqn(hidden: list[int]) -> Any:
    """Returns `sbx.DQN`, with its two-layer Q-network replaced by one of the widths `hidden`."""
    import flax.linen as nn
    import sbx

    class QNetwork(nn.Module):
        n_actions: int
        n_units: int
        activation_fn: Any

        @nn.compact
        def __call__(self, x: Any) -> Any:
            for units in hidden:
                x = self.activation_fn(nn.Dense(units)(x))
            return nn.Dense(self.n_actions)(x)

    sbx.dqn.policies.QNetwork = QNetwork
    return sbx.DQN


def build_model(job: dict[str, Any]) -> Any:
    torch.set_num_threads(job["thread_count"])
    env_id, policy, policy_kwargs = job["env"], "MlpPolicy", {"net_arch": job.get("hidden")}
    if env_id.startswith(("rdqn_tf/Pixelcopter", "ALE/")):
        policy, policy_kwargs = "CnnPolicy", {}
    elif env_id.startswith("MinAtar"):
        policy_kwargs = {"net_arch": [], "features_extractor_class": MinAtarFeaturesExtractor}
    if job.get("fused_adam"):
        policy_kwargs["optimizer_kwargs"] = {"fused": True}
    if job["library"] == "sbx":
        algorithm = patch_sbx_dqn(job["hidden"])
    elif job["library"] == "recurrent_ppo":
        from sb3_contrib import RecurrentPPO

        algorithm, policy = RecurrentPPO, "MlpLstmPolicy"
    else:
        algorithm = getattr(stable_baselines3, job.get("algorithm", "DQN"))
    envs = vec_env.DummyVecEnv([lambda: make_env(env_id, job.get("time_limit"))] * job["env_count"])
    return algorithm(policy, envs, policy_kwargs=policy_kwargs, device="cpu", **job["arguments"])


def main() -> None:
    job = json.loads(sys.argv[1])
    model = build_model(job)
    if job.get("untimed_steps"):  # Fills the replay buffer and compiles.
        model.learn(job["untimed_steps"])
    initial_steps, start_time = model.num_timesteps, time.perf_counter()
    model.learn(job["steps"], reset_num_timesteps=not initial_steps)
    seconds = time.perf_counter() - start_time
    timed_steps = model.num_timesteps - initial_steps
    result = {"seconds": seconds, "steps_per_second": timed_steps / seconds}
    if job.get("episodes"):
        env = vec_env.DummyVecEnv([lambda: make_env(job["env"], job.get("time_limit"))])
        env.seed(10**6 + job["arguments"]["seed"])
        returns, _ = evaluation.evaluate_policy(
            model, env, job["episodes"], return_episode_rewards=True, warn=False
        )
        result["eval_return"] = float(np.mean(returns))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
