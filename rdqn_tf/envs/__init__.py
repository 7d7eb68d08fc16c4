"""Environments. Importing this package registers the built-in ones, without TensorFlow."""

import gymnasium

gymnasium.register(
    "rdqn_tf/Copy-v0",
    "rdqn_tf.envs.builtin.copy_env:CopyEnv",
    max_episode_steps=200,
    reward_threshold=25,
)
gymnasium.register(
    "rdqn_tf/Pixelcopter-v0",
    "rdqn_tf.envs.builtin.pixelcopter:PixelcopterEnv",
    max_episode_steps=10_000,
)
gymnasium.register(
    "rdqn_tf/PixelcopterState-v0",
    "rdqn_tf.envs.builtin.pixelcopter:PixelcopterStateEnv",
    max_episode_steps=10_000,
)
gymnasium.register("rdqn_tf/Recall-v0", "rdqn_tf.envs.builtin.partially_observable:RecallEnv")
gymnasium.register(
    "rdqn_tf/CartPolePositions-v0",
    "rdqn_tf.envs.builtin.partially_observable:make_cart_pole_positions",
    max_episode_steps=500,
)
gymnasium.register("rdqn_tf/PLE-v0", "rdqn_tf.envs.builtin.ple:PLEEnv", max_episode_steps=10_000)
