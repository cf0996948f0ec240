"""Update rules: the interface of a learner, its building blocks, PPO and A3C."""

from ar4e.learners.base import Learner, LearnerContext
from ar4e.learners.bonus_trainer import BonusTrainer
from ar4e.rollout import Rollout

__all__ = ["BonusTrainer", "Learner", "LearnerContext", "Rollout"]
