"""The title and the one-line explanation of each chart in a run's report."""

from typing import NamedTuple


class Chart(NamedTuple):
    """The chart of one column of `metrics.csv`. A fraction is drawn from 0% to 100%."""

    title: str
    caption: str
    is_fraction: bool = False


UNCHARTED_COLUMNS = ("step", "seconds", "steps_per_second", "episodes", "discarded_episodes")

TASK_CHARTS = {
    "success_rate": Chart("Success", "The fraction of episodes that reach the goal.", True),
    "mean_return": Chart("Return", "The sum of the task's own rewards, without the bonus."),
    "mean_length": Chart("Episode length", "In steps, until the episode terminates or times out."),
}
COVERAGE_CHARTS = {
    "cells": Chart(
        "Cells visited per episode", "It rises while the agent explores, and may fall after that."
    ),
    "revisit_share": Chart(
        "Steps spent revisiting", "Steps in a cell that the episode had left before.", True
    ),
    "still_share": Chart(
        "Steps spent standing still", "High values mean that the agent is blocked or idle.", True
    ),
}
POLICY_CHARTS = {
    "entropy": Chart("Policy entropy", "How random the actions are. An early fall ends exploring."),
    "approx_kl": Chart(
        "KL divergence", "How far an update moves the policy. Spikes suggest a high learning rate."
    ),
    "clip_fraction": Chart(
        "Clip fraction", "Samples whose probability ratio left PPO's clip range.", True
    ),
    "explained_variance": Chart(
        "Explained variance", "1 if the value head predicts its targets, and 0 for a constant."
    ),
    "grad_norm": Chart("Gradient norm", "Before clipping. Steady growth indicates instability."),
    "learning_rate": Chart("Learning rate", "The policy's rate, after any warm-up and annealing."),
    "policy_loss": Chart("Policy loss", "The policy-gradient objective. It varies around 0."),
    "value_loss": Chart("Value loss", "The squared error of the policy's value head."),
    "critic_loss": Chart("Task critic's loss", "The error of the critic of the task's reward."),
    "effect_loss": Chart("Effect loss", "The error in predicting which actions change the grid."),
    "task_share": Chart(
        "Task's share of the advantage",
        "The task's weight in updates; the bonus has the rest.",
        True,
    ),
    "explorer_share": Chart(
        "Explorer share", "Agents that follow the bonus alone, while returns have stalled.", True
    ),
}
TIME_CHARTS = {
    "env_time_share": Chart(
        "Time in environments", "Stepping and resetting them, or waiting for their workers.", True
    ),
    "acting_time_share": Chart("Time acting", "Computing actions and storing the steps.", True),
    "update_time_share": Chart("Time updating", "Training the policy, bonus and critic.", True),
}
BONUS_CHARTS = {
    "bonus": Chart("Bonus, before scaling", "How novel the average step is to the bonus."),
    "contrastive_loss": Chart(
        "Contrastive loss", "It falls as the embedding learns which states are close in time."
    ),
    "inverse_loss": Chart("Inverse loss", "The error in inferring an action from its effect."),
    "regression_loss": Chart("Regression loss", "The forward model's prediction error."),
    "triplet_loss": Chart(
        "Triplet loss", "It falls as the taken action becomes distinguishable from another."
    ),
    "feature_spread": Chart(
        "Feature spread", "How much the features differ between observations. 0 is collapse."
    ),
}
