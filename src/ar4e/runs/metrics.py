"""The built-in columns of `metrics.csv`."""

# Computed by the main process. A bonus's or a learner's metric cannot replace one of these.
RUN_METRICS: dict[str, str] = {
    "step": "Agent decisions so far, summed over all agents.",
    "seconds": "Training time so far, without start-up and evaluation.",
    "steps_per_second": "Steps divided by seconds since the previous row.",
    "episodes": "Scored episodes that have ended so far.",
    "discarded_episodes": "Episodes lost to a ViZDoom engine failure so far.",
    "success_rate": "The fraction of successes in the last 100 episodes, ordered by their start.",
    "mean_return": "The mean sum of the environment's own rewards in the same episodes.",
    "mean_length": "The mean number of steps in the same episodes.",
    "cells": "The mean number of map cells visited by the episodes since the previous row.",
    "revisit_share": "The fraction of their steps in a cell that the agent had left earlier.",
    "still_share": "The fraction of their steps in which the agent did not move.",
    "env_time_share": "The fraction of the workers' time since the previous row in which they ran "
    "environments, or waited for environment workers.",
    "acting_time_share": "The fraction in which they computed actions and stored steps.",
    "update_time_share": "The fraction in which they updated the networks.",
}

# The others are means over the updates since the previous row.
METRICS: dict[str, str] = RUN_METRICS | {
    "policy_loss": "The policy gradient loss; for PPO, the negated clipped surrogate objective.",
    "value_loss": "The mean squared error of the actor's value head.",
    "entropy": "The mean entropy of the action distribution, in nats.",
    "bonus": "The mean intrinsic reward per step, before standardization and `bonus_scale`.",
    "feature_spread": "The standard deviation of the bonus's features over a batch; a value near "
    "0 means that they have collapsed.",
    "inverse_loss": "The loss L_I of the inverse model, which predicts the action of a transition.",
    "regression_loss": "The squared error of the forward model (L_F1), or of RND's predictor.",
    "triplet_loss": "The triplet loss L_F2 of AR4E's forward model.",
    "contrastive_loss": "The InfoNCE loss of the temporal contrastive embedding.",
    "critic_loss": "The mean squared error of the extrinsic critic, on its transformed scale.",
    "effect_loss": "The cross-entropy of predicting whether an action changes the grid.",
    "task_share": "The weight of the extrinsic advantage; the intrinsic advantage has the rest.",
    "approx_kl": "An estimate of the KL divergence from the policy that collected the rollout to "
    "the policy being updated.",
    "clip_fraction": "The fraction of samples whose probability ratio is outside 1 ± `clip_range`.",
    "explained_variance": "The fraction of the variance of its targets that the actor's value "
    "head explains; 1 is exact, and 0 is no better than a constant.",
    "grad_norm": "The norm of the policy's gradient before clipping.",
    "learning_rate": "The policy's learning rate after warm-up and annealing.",
    "explorer_share": "The fraction of steps taken by explorers, which follow the bonus alone.",
}


def get_column_name(metric_name: object) -> str:
    """Return the column for a metric of a bonus or a learner."""
    return f"custom_{metric_name}" if metric_name in RUN_METRICS else str(metric_name)
