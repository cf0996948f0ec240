"""Encoders, the actor-critic, action distributions and running statistics."""

from ar4e.networks.actor_critic import ActorCritic
from ar4e.networks.normalization import RunningMeanStd

__all__ = ["ActorCritic", "RunningMeanStd"]
