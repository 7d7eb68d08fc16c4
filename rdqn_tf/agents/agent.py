"""R-DQN as a TF-Agents agent."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gin
import tensorflow as tf
from tf_agents.agents import tf_agent
from tf_agents.agents.dqn.dqn_agent import DqnLossInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step, trajectory
from tf_agents.utils import common, eager_utils

from rdqn_tf import networks, returns, rules
from rdqn_tf.agents import heads, hooks, policies, recurrent, schedules, trajectories, validation
from rdqn_tf.agents.exploration import (
    Exploration,
    PolicyInputs,
    TargetPolicy,
    UndirectedExploration,
)
from rdqn_tf.agents.q_function import Splitter
from rdqn_tf.agents.sequence_batch import SequenceBatch
from rdqn_tf.agents.target_update import TargetUpdateSchedule
from rdqn_tf.networks import scaling
from rdqn_tf.utils.constraints import PositiveFloat, check_arguments

# The training timesteps in a sequence of `train_sequence_length`, for a recurrent network.
_RECURRENT_TRAINING_TIMESTEPS = 16


class TrainingExamples(NamedTuple):
    """Regression inputs and targets: [N] timesteps, or [N, T] for a recurrent network.

    Attributes:
        observation: The network's inputs.
        action: The int32 action taken.
        target: The result of `Head.targets`, in units of reward.
        valid: 0 at boundary and padding timesteps, and 1 elsewhere.
        importance: The weight of each example's loss.
    """

    observation: Any
    action: tf.Tensor
    target: tf.Tensor
    valid: tf.Tensor
    importance: tf.Tensor


@gin.configurable(module="rdqn_tf.agent")
class RDQNAgent(tf_agent.TFAgent):
    """DQN with n-step, off-policy targets that a trace rule corrects (Meng et al. 2018).

    `train` and `loss` take a [B, T] `Trajectory` from `collect_policy` or `random_policy`, which
    store the behavior probabilities μ. T must exceed `horizon`, and the first T − horizon timesteps
    of each sequence are trained on. A [B] `Transition` gives one-step targets.

    A `schedules.Scalar` argument takes a number, a schedule, a variable or a function of no
    arguments.

    Args:
        time_step_spec: The `TimeStep` of specs of the environment.
        action_spec: One bounded integer scalar, with a minimum of 0.
        q_network: A TF-Agents network, which may be recurrent, or a Keras model. It maps [N, ...]
            observations to [N, head.num_outputs(A)], where A is the number of actions.
        optimizer: A Keras optimizer.
        rule: The trace rule. None means `rules.retrace()`.
        lambda_: The trace decay λ, from 0 to 1.
        horizon: The maximum number of rewards in one target. It replaces `n_step_update`.
        gamma: The discount factor γ, from 0 to 1.
        epsilon_greedy: The ε of the ε-greedy behavior policy μ.
        boltzmann_temperature: Makes μ a Boltzmann policy. `epsilon_greedy` must then be None.
        target_epsilon: Makes the target policy π ε-greedy with this ε. By default π is the policy
            that `epsilon_greedy` or `boltzmann_temperature` defines, at its current value.
        target_temperature: Makes π a Boltzmann policy with this temperature.
        double_q: Whether the online network selects the greedy action and π, while the target
            network evaluates them.
        observation_and_action_constraint_splitter: Splits an observation into the network's input
            and an [..., A] action mask, which is nonzero for valid actions.
        emit_log_probability: Whether the policies add the action's log-probability to their info.
        target_q_network: A network that shares no variable with `q_network`. None makes a copy.
        target_update_tau: The Polyak averaging coefficient. 1 copies the online network.
        target_update_period: The number of gradient steps between target network updates.
        td_errors_loss_fn: Maps targets and Q-values to element-wise losses. None means the squared
            error, whereas `DqnAgent` defaults to the Huber loss.
        reward_scale_factor: Multiplies the rewards. None normalizes the network's outputs by the
            mean absolute nonzero reward, while Q-values and targets keep the units of reward.
        gradient_clipping: The maximum norm of each variable's gradient.
        debug_summaries: Whether to write summaries of the TD errors.
        summarize_grads_and_vars: Whether to write summaries of the gradients and variables.
        train_step_counter: Counts gradient steps. None means the global step.
        training_data_spec: The spec of the experience, if it is not `collect_data_spec`.
        progress: The completed fraction of the run, from 0 to 1. Schedules require it.
        name: The name of the `tf.Module`.
        head: Interprets the network's outputs. None means one Q-value for each action.
        target_policy: Computes π, instead of `target_epsilon` and `target_temperature`. With a
            rule that bootstraps from the expectation under π, such as Retrace, the agent learns
            the action values of that policy.
        exploration: Computes μ for `collect_policy`. `epsilon_greedy` and `boltzmann_temperature`
            then define only the default π.
        intrinsic_reward: Computes a bonus that is added to each reward in the targets.
        auxiliary_loss: Computes a loss that is added to each example's TD loss.

    Attributes:
        random_policy: A uniform policy that stores μ, for filling a replay buffer.
        q_function: The online network and its head.
        target_q_function: The target network and its head.

    Raises:
        UsageError: If an argument is out of range or conflicts with another, or if a network does
            not match `action_spec`.
    """

    def __init__(
        self,
        time_step_spec: time_step.TimeStep,
        action_spec: Any,
        q_network: Any,
        optimizer: Any,
        rule: rules.Rule | None = None,
        lambda_: schedules.Scalar = 0.9,
        horizon: int = 8,
        gamma: float | tf.Variable = 0.99,
        epsilon_greedy: schedules.Scalar | None = 0.1,
        boltzmann_temperature: schedules.Scalar | None = None,
        target_epsilon: schedules.Scalar | None = None,
        target_temperature: schedules.Scalar | None = None,
        double_q: bool = False,
        observation_and_action_constraint_splitter: Splitter | None = None,
        emit_log_probability: bool = False,
        target_q_network: Any = None,
        target_update_tau: float = 1.0,
        target_update_period: int = 1,
        td_errors_loss_fn: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None,
        reward_scale_factor: PositiveFloat | None = 1.0,
        gradient_clipping: PositiveFloat | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        train_step_counter: tf.Variable | None = None,
        training_data_spec: Any = None,
        progress: tf.Variable | None = None,
        name: str | None = None,
        head: heads.Head | None = None,
        target_policy: TargetPolicy | None = None,
        exploration: Exploration | None = None,
        intrinsic_reward: hooks.IntrinsicReward | None = None,
        auxiliary_loss: hooks.AuxiliaryLoss | None = None,
    ) -> None:
        check_arguments(RDQNAgent.__init__, locals(), prefix="RDQNAgent.")
        validation.check_agent_arguments(locals())
        tf.Module.__init__(self, name=name)
        self.rule = rules.retrace() if rule is None else rule
        returns.check_rule_and_horizon(self.rule, horizon, prefix="RDQNAgent.")
        self.lambda_, self.horizon, self.gamma = lambda_, horizon, gamma
        self.double_q = double_q
        self.optimizer = optimizer
        self.target_update_schedule = TargetUpdateSchedule(target_update_period, target_update_tau)
        self.progress: Any = progress
        self.head = heads.resolve_head(head, td_errors_loss_fn)
        self._reward_scale = 1.0 if reward_scale_factor is None else reward_scale_factor
        self._gradient_clipping = gradient_clipping
        self._intrinsic_reward, self._auxiliary_loss = intrinsic_reward, auxiliary_loss

        default_policy = UndirectedExploration(epsilon_greedy, boltzmann_temperature)
        if target_epsilon is not None or target_temperature is not None:
            target_policy = UndirectedExploration(target_epsilon, target_temperature)
        self.exploration: Exploration = default_policy if exploration is None else exploration
        self.target_policy = default_policy if target_policy is None else target_policy

        time_step_spec = tensor_spec.from_spec(time_step_spec)
        action_spec = tensor_spec.from_spec(action_spec)
        make_q_function = functools.partial(
            recurrent.make_q_function,
            head=self.head,
            observation_spec=time_step_spec.observation,
            splitter=observation_and_action_constraint_splitter,
            scales_rewards=reward_scale_factor is None,
        )
        self.q_function = make_q_function(q_network)
        if target_q_network is None:
            target_q_network = networks.copy_network(q_network)
        self.target_q_function = make_q_function(target_q_network)
        validation.check_networks(self.q_function, self.target_q_function, action_spec)

        def make_policy(exploration: Exploration | None) -> policies.QPolicy:
            arguments = (exploration, progress, emit_log_probability)
            return policies.QPolicy(time_step_spec, action_spec, self.q_function, *arguments)

        self.random_policy = make_policy(UndirectedExploration(epsilon=1.0))
        training_timesteps = _RECURRENT_TRAINING_TIMESTEPS if self.q_function.state_specs else 1
        super().__init__(
            time_step_spec,
            action_spec,
            make_policy(None),
            make_policy(self.exploration),
            train_sequence_length=horizon + training_timesteps,
            training_data_spec=training_data_spec,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
            train_step_counter=train_step_counter,
        )

    def update_normalizer_statistics(
        self,
        batch: SequenceBatch,
        importance: Any = 1.0,
        stages: scaling.UpdateStage = scaling.UpdateStage.ALL,
    ) -> None:
        """Updates the observation normalizers and the value scale of both networks.

        Args:
            batch: [B, T] timesteps that are about to be trained on.
            importance: The weight of each sequence's rewards: a scalar or [B].
            stages: Which statistics to update.
        """
        online, target = self.q_function, self.target_q_function
        online.update_normalizer_statistics(batch, importance, stages)
        for source, destination in zip(online.statistics, target.statistics, strict=True):
            destination.assign(source)

    def compute_rule_inputs(self, batch: SequenceBatch) -> rules.Steps:
        """Returns the target network's Q-values, π and μ for a [B, T] `batch`."""
        target = self.target_q_function
        return self._make_rule_inputs(batch, *target(target.prepare_inputs(batch)))

    def compute_targets(self, batch: SequenceBatch, importance: Any = 1.0) -> TrainingExamples:
        """Computes the target of every training timestep, in one pass of the target network.

        Args:
            batch: [B, T] timesteps.
            importance: The loss weights: a scalar, [B] or [B, T − horizon].

        Returns:
            B × (T − horizon) examples, along one axis unless the network is recurrent.
        """
        online, target, rewards = self.q_function, self.target_q_function, batch.reward
        if self._intrinsic_reward is not None:
            observation = online.strip_mask(batch.observation)
            rewards += hooks.compute_intrinsic_rewards(self._intrinsic_reward, observation, batch)
        rewards = self._reward_scale * rewards
        discounts = tf.cast(self.gamma, tf.float32) * batch.discount
        outputs, action_mask = target.compute_outputs(target.prepare_inputs(batch))
        outputs = target.denormalize_values(outputs)
        steps = self._make_rule_inputs(batch, self.head.q_values(outputs), action_mask)
        targets = self.head.targets(
            outputs,
            returns.Sequences(self.rule, self.horizon, steps, rewards, discounts, batch.boundary),
        )
        importance = tf.cast(importance, tf.float32)
        importance = importance[:, None] if importance.shape.rank == 1 else importance
        is_valid = ~batch.boundary & (steps.mu > 0)
        examples = TrainingExamples(
            online.prepare_inputs(batch, trailing_steps=self.horizon),
            returns.slice_time(steps.actions, 0, self.horizon),
            targets,
            tf.cast(returns.slice_time(is_valid, 0, self.horizon), tf.float32),
            tf.broadcast_to(importance, tf.shape(targets)[:2]),
        )
        return tf.nest.map_structure(online.reshape_to_examples, examples)

    def compute_loss(self, examples: TrainingExamples, training: bool = False) -> tf_agent.LossInfo:
        """Computes the loss of a minibatch.

        Args:
            examples: A minibatch from `compute_targets`.
            training: Whether the network runs in training mode.

        Returns:
            The scalar `loss`: the weighted mean of the TD and auxiliary losses, plus the network's
            regularization losses. `extra` holds each example's `td_loss` and `td_error`.
        """
        outputs, action_mask = self.q_function.compute_outputs(examples.observation, training)
        targets = self.head.scaled(examples.target, self.q_function.normalize_values(1.0))
        losses = td_losses = examples.valid * self.head.loss(targets, outputs, examples.action)
        if self._auxiliary_loss is not None:
            q_values = self.q_function.normalize_values(self._compute_q_values(outputs))
            inputs = self._make_policy_inputs(examples.observation, q_values, action_mask)
            auxiliary_losses = validation.convert_like(
                "The result of RDQNAgent.auxiliary_loss",
                self._auxiliary_loss(inputs, examples.action),
                td_losses,
            )
            losses += tf.math.multiply_no_nan(auxiliary_losses, examples.valid)
        regularization_losses = map(tf.reduce_sum, self.q_function.network.losses)
        terms = [tf.reduce_mean(losses * examples.importance), *regularization_losses]
        loss = tf.add_n(terms) / tf.distribute.get_strategy().num_replicas_in_sync
        td_errors = self.compute_td_errors(examples, outputs)
        return tf_agent.LossInfo(loss, DqnLossInfo(td_losses, td_errors))

    def compute_td_errors(
        self, examples: TrainingExamples, outputs: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Returns each target minus the online network's Q-value, or 0 for an invalid example.

        Args:
            examples: From `compute_targets`.
            outputs: The online network's outputs for `examples`, if they are already computed.
        """
        if outputs is None:
            outputs = self.q_function.compute_outputs(examples.observation)[0]
        q_taken = rules.gather_action_values(self._compute_q_values(outputs), examples.action)
        return examples.valid * (self.head.mean(examples.target) - q_taken)

    def apply_gradient_step(self, examples: TrainingExamples) -> tf_agent.LossInfo:
        """Takes one optimizer step, and returns the result of `compute_loss` from before it.

        Args:
            examples: A minibatch, or under a distribution strategy this replica's shard of one.
        """
        variables = self.q_function.network.trainable_variables
        with tf.GradientTape() as tape:
            loss_info = self.compute_loss(examples, training=True)
        gradients = tape.gradient(loss_info.loss, variables, unconnected_gradients="zero")
        if self._gradient_clipping is not None:
            # Clips the gradient of the global batch. The optimizer sums over the replicas again.
            context = tf.distribute.get_replica_context()
            gradients = [
                tf.clip_by_norm(gradient, self._gradient_clipping) / context.num_replicas_in_sync
                for gradient in context.all_reduce("SUM", gradients)
            ]
        grads_and_vars = list(zip(gradients, variables, strict=True))
        if self.summarize_grads_and_vars:
            eager_utils.add_variables_summaries(grads_and_vars, self.train_step_counter)
            eager_utils.add_gradients_summaries(grads_and_vars, self.train_step_counter)
        self.optimizer.apply_gradients(grads_and_vars)
        return loss_info

    def advance_train_step(self, step_count: Any) -> None:
        """Adds `step_count` to `train_step_counter`, and applies the target updates now due."""
        # Under a distribution strategy, a replica cannot read the result of an assignment.
        start_step = tf.convert_to_tensor(self.train_step_counter)
        step_count = tf.cast(step_count, start_step.dtype)
        self.train_step_counter.assign_add(step_count)
        schedule = self.target_update_schedule
        update_count = schedule.count_updates_between(start_step, start_step + step_count)

        def update_target_network() -> None:
            decay = (1.0 - schedule.tau) ** tf.cast(update_count, tf.float32)
            pairs = zip(self.q_function.weights, self.target_q_function.weights, strict=True)
            for online, target in pairs:
                is_soft = online.trainable and schedule.is_soft
                target.assign(decay * target + (1 - decay) * online if is_soft else online)

        tf.cond(update_count > 0, update_target_network, lambda: None)

    def _compute_q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return self.head.q_values(self.q_function.denormalize_values(outputs))

    def _make_policy_inputs(
        self, observation: Any, q_values: tf.Tensor, action_mask: tf.Tensor | None
    ) -> PolicyInputs:
        observation = self.q_function.strip_mask(observation)
        return PolicyInputs(observation, q_values, action_mask, self.progress)

    def _make_rule_inputs(
        self, batch: SequenceBatch, target_q_values: tf.Tensor, action_mask: tf.Tensor | None
    ) -> rules.Steps:
        online = self.q_function
        q_values = online(online.prepare_inputs(batch))[0] if self.double_q else target_q_values
        inputs = self._make_policy_inputs(batch.observation, q_values, action_mask)
        name = "The result of RDQNAgent.target_policy"
        return rules.Steps(
            tf.cast(schedules.get_current_value(self.lambda_, self.progress), q_values.dtype),
            target_q_values,
            validation.convert_like(name, self.target_policy(inputs), q_values),
            batch.behavior_probs,
            tf.cast(batch.action, tf.int32),
            inputs.greedy_actions if self.double_q or action_mask is not None else None,
        )

    def _initialize(self) -> None:
        common.soft_variables_update(self.q_function.weights, self.target_q_function.weights, 1.0)

    def _train(self, experience: trajectory.Trajectory, weights: Any) -> tf_agent.LossInfo:
        batch = self._convert_experience(experience)
        self.update_normalizer_statistics(batch)
        examples = self.compute_targets(batch, 1.0 if weights is None else weights)
        loss_info = self._summarize_loss(self.apply_gradient_step(examples), batch)
        tf.debugging.check_numerics(loss_info.loss, "The loss is not finite")
        self.advance_train_step(1)
        return loss_info

    def _loss(
        self, experience: trajectory.Trajectory, weights: Any = None, training: bool = False
    ) -> tf_agent.LossInfo:
        batch = self._convert_experience(experience)
        examples = self.compute_targets(batch, 1.0 if weights is None else weights)
        return self._summarize_loss(self.compute_loss(examples, training), batch)

    def _convert_experience(
        self, experience: trajectory.Trajectory | trajectory.Transition
    ) -> SequenceBatch:
        if isinstance(experience, trajectory.Transition):
            action_count = int(tf.nest.flatten(self.action_spec)[0].maximum) + 1
            experience = trajectories.pad_transition(experience, self.horizon, action_count)
        return trajectories.convert_trajectory(experience, self.horizon)

    def _summarize_loss(
        self, loss_info: tf_agent.LossInfo, batch: SequenceBatch
    ) -> tf_agent.LossInfo:
        """Writes summaries, and reshapes `extra` to [B, T − horizon], squeezing [B, 1] to [B]."""
        has_one_training_timestep = batch.reward.shape[1] == self.horizon + 1
        shape = [-1] if has_one_training_timestep else [tf.shape(batch.reward)[0], -1]
        extra = tf.nest.map_structure(lambda x: tf.reshape(x, shape), loss_info.extra)
        step = tf.cast(self.train_step_counter, tf.int64)
        common.summarize_scalar_dict({"total_loss": loss_info.loss}, step, name_scope="Losses/")
        if self.debug_summaries:
            common.generate_tensor_summaries("td_error", extra.td_error, step)
        return tf_agent.LossInfo(loss_info.loss, extra)
