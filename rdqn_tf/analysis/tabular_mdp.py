"""The transition model of a tabular environment, as arrays.

A "pair" is a state-action pair, with the index `state * action_count + action`.
"""

from __future__ import annotations

import contextlib
import dataclasses
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import sparse
from scipy.sparse import linalg

from rdqn_tf.envs.task import Task
from rdqn_tf.utils import checks
from rdqn_tf.utils.constraints import Probability, check_value
from rdqn_tf.utils.errors import UsageError

_MAX_PAIR_COUNT = 5_000
_TIE_TOLERANCE = 1e-9  # Relative to the largest absolute Q-value.


@dataclasses.dataclass(frozen=True)
class TabularMDP:
    """A finite MDP. The outcomes of each pair are padded with outcomes of probability 0.

    Attributes:
        action_count: The number of actions.
        transition_probs: [pairs, outcomes].
        next_states: [pairs, outcomes].
        rewards: [pairs, outcomes].
        discounts: [pairs, outcomes]. γ, or 0 where the episode terminates.
        is_nonterminal: [pairs]. False for the states that are reached only on termination.
    """

    action_count: int
    transition_probs: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    is_nonterminal: np.ndarray

    @property
    def state_count(self) -> int:
        """The number of states."""
        return len(self.transition_probs) // self.action_count

    @cached_property
    def expected_rewards(self) -> np.ndarray:
        """The [pairs] expected immediate rewards."""
        return np.asarray((self.transition_probs * self.rewards).sum(-1))

    @cached_property
    def discounted_transitions(self) -> Any:
        """The sparse [pairs, states] matrix γP."""
        pairs = np.indices(self.transition_probs.shape)[0]
        values = (self.transition_probs * self.discounts).ravel()
        indices = (pairs.ravel(), self.next_states.ravel())
        return sparse.csr_array((values, indices), (len(self.transition_probs), self.state_count))

    def make_policy_matrix(self, policy: np.ndarray) -> Any:
        """Returns the sparse [states, pairs] map from Q to V of a [states, actions] policy."""
        pairs = np.arange(policy.size)
        return sparse.csr_array((policy.ravel(), (pairs // self.action_count, pairs)))

    def evaluate_policy(self, policy: np.ndarray) -> np.ndarray:
        """Returns the [pairs] Q-values of a [states, actions] policy."""
        pair_transitions = self.discounted_transitions @ self.make_policy_matrix(policy)
        bellman_matrix = sparse.eye_array(policy.size) - pair_transitions
        return np.asarray(linalg.spsolve(bellman_matrix.tocsc(), self.expected_rewards))

    @cached_property
    def optimal_values(self) -> np.ndarray:
        """The [pairs] values of Q*, computed by policy iteration."""
        q = self.expected_rewards
        for _ in range(len(q)):
            previous_q, q = q, self.evaluate_policy(self.make_epsilon_greedy_policy(q, 0.0))
            if np.abs(q - previous_q).max() <= _TIE_TOLERANCE * np.abs(q).max():
                break
        return q

    def round_ties(self, q: np.ndarray) -> np.ndarray:
        """Reshapes [pairs] values to [states, actions], rounding near-maxima to the maximum."""
        q_table = q.reshape(-1, self.action_count)
        max_q = q_table.max(-1, keepdims=True)
        return np.where(q_table >= max_q - _TIE_TOLERANCE * np.abs(q).max(), max_q, q_table)

    def make_epsilon_greedy_policy(self, q: np.ndarray, epsilon: float) -> np.ndarray:
        """Returns the [states, actions] ε-greedy policy of `q`. Ties go to the first action."""
        greedy_policy = np.eye(self.action_count)[self.round_ties(q).argmax(-1)]
        return np.asarray((1 - epsilon) * greedy_policy + epsilon / self.action_count)


def read_mdp(task: Task, gamma: float) -> TabularMDP:
    """Builds the MDP from the environment's transition table `P`.

    Args:
        task: Creates an environment with `Discrete` spaces, in which `P[state][action]` is a list
            of (probability, next state, reward, terminated).
        gamma: The discount factor, in [0, 1).

    Raises:
        UsageError: The environment has no valid `P`, is too large, or is modified by `task`.
    """
    check_value("RDQNAgent.gamma", gamma, Probability)
    checks.require(gamma < 1, "RDQNAgent.gamma", "below 1 for an analysis", gamma)
    if task.changes_observations or task.clip_rewards or task.reset_options:
        raise UsageError(
            "An analysis uses the unwrapped environment's transition table, so it does not support "
            "Task.wrappers, ignore, action_mask, last_actions, frame_stack, clip_rewards or "
            "reset_options."
        )
    with contextlib.closing(dataclasses.replace(task, action_mask=False).make_env()) as wrapped_env:
        env: Any = wrapped_env.unwrapped
    env_spaces = (env.observation_space, env.action_space)
    if not hasattr(env, "P") or not all(isinstance(x, spaces.Discrete) for x in env_spaces):
        raise UsageError(
            f"{task.name} has no model. An analysis needs Discrete spaces and a transition table "
            "P, as in FrozenLake-v1, CliffWalking-v1 and Taxi-v4."
        )
    states, actions = (range(int(space.start), int(space.start + space.n)) for space in env_spaces)
    pair_count = len(states) * len(actions)
    checks.require(
        pair_count <= _MAX_PAIR_COUNT,
        "The number of state-action pairs",
        f"at most {_MAX_PAIR_COUNT:,}",
        pair_count,
    )
    if (outcomes := _parse_transition_table(env.P, states, actions)) is None:
        raise UsageError(
            f"In {task.name}, every P[state][action] must be a list of (probability, next state, "
            "reward, terminated), with finite rewards and probabilities that sum to 1."
        )
    probs, next_states, rewards, terminated = outcomes
    initial_states = np.flatnonzero(getattr(env, "initial_state_distrib", ()))
    nonterminal_states = [*next_states[(probs > 0) & (terminated == 0)], *initial_states]
    terminal_states = np.setdiff1d(next_states[(probs > 0) & (terminated == 1)], nonterminal_states)
    is_nonterminal = ~np.isin(np.arange(pair_count) // len(actions), terminal_states)
    is_nonterminal |= not is_nonterminal.any()  # Every episode has one step, as in a bandit.
    discounts = gamma * (1 - terminated)
    return TabularMDP(len(actions), probs, next_states, rewards, discounts, is_nonterminal)


def _parse_transition_table(
    table: Any, states: range, actions: range
) -> tuple[np.ndarray, ...] | None:
    """Returns the four [pairs, outcomes] fields of `table`, or None if it is invalid."""
    try:
        outcome_lists = [table[state][action] for state in states for action in actions]
        max_outcomes, padding = max(map(len, outcome_lists)), (0, states[0], 0, True)
        padded = [[*x, *[padding] * (max_outcomes - len(x))] for x in outcome_lists]
        probs, next_states, rewards, terminated = np.moveaxis(np.array(padded, float), -1, 0)
    except (LookupError, TypeError, ValueError):
        return None
    next_states = (next_states - states[0]).astype(int)
    is_valid = (
        np.allclose(probs.sum(-1), 1)
        and probs.min() >= 0
        and np.isfinite(rewards).all()
        and 0 <= next_states.min() <= next_states.max() < len(states)
    )
    return (probs, next_states, rewards, terminated) if is_valid else None
