"""Loss weights of sequences that contain an outlier reward."""

import numpy as np

from rdqn_tf.replay.reward_outliers import RewardOutlierFilter


def test_outlier_reward_has_full_weight_once_it_recurs():
    sequences = np.zeros(3, [("reward", np.float32, 4)])
    sequences["reward"][:, -1] = [1, 1, -1e6]
    outlier_filter = RewardOutlierFilter(2)
    outlier_filter.record_rewards(sequences)
    assert outlier_filter.compute_weights(sequences).tolist() == [1, 1, 1e-4]
    assert sequences["reward"].min() == -1e6
    outlier_filter.record_rewards(sequences)
    assert outlier_filter.compute_weights(sequences).tolist() == [1, 1, 1]


def test_reward_that_could_overflow_the_loss_is_zeroed():
    sequences = np.zeros(3, [("reward", np.float32, 4)])
    sequences["reward"][:, -1] = [1, 1, 1e30]
    outlier_filter = RewardOutlierFilter(2)
    outlier_filter.record_rewards(sequences)
    assert outlier_filter.compute_weights(sequences).tolist() == [1, 1, 0]
    assert sequences["reward"][:, -1].tolist() == [1, 1, 0]
