"""Intrinsic rewards. One class serves ar4e's learners and other training loops alike."""

from typing import Any

import gymnasium as gym
import torch

from ar4e.bonuses.base import Bonus, Memory, Outcome
from ar4e.bonuses.dynamics import AR4E, ICM, InverseFeatures
from ar4e.bonuses.e3b import E3B
from ar4e.bonuses.episodic import EpisodicCountBonus
from ar4e.bonuses.etd import ETD
from ar4e.bonuses.noveld import NovelD
from ar4e.bonuses.rnd import RND
from ar4e.config import BonusSettings, Config, get_code_name
from ar4e.errors import Ar4eError
from ar4e.networks.runtime import resolve_precision
from ar4e.spaces import SpaceSpec
from ar4e.transitions import Transitions
from ar4e.user_code import check_constructor, import_user_code

__all__ = ["BONUSES", "Bonus", "InverseFeatures", "Memory", "Outcome", "Transitions", "make_bonus"]

BONUSES: dict[str, type[Bonus]] = {
    "episodic": EpisodicCountBonus,
    "icm": ICM,
    "ar4e": AR4E,
    "rnd": RND,
    "e3b": E3B,
    "noveld": NovelD,
    "etd": ETD,
}


def make_bonus(
    bonus: str | type[Bonus], observation_space: gym.Space, action_space: gym.Space, **settings: Any
) -> Bonus:
    """Build a bonus for your own training loop.

    Args:
        bonus: A built-in name, `module:Class`, or a subclass of `Bonus`.
        observation_space: The observation space of one environment.
        action_space: The action space of one environment.
        **settings: Fields of `Config`, such as `bonus_scale`, `bonus_kwargs` or `device`.

    Returns:
        The bonus, in training mode.
    """
    config = import_user_code(Config(bonus=bonus, **settings))
    precision = resolve_precision(config.precision, config.device)
    spaces = SpaceSpec.from_spaces(observation_space, action_space)
    return build_bonus(spaces, config.select(BonusSettings), precision).to(config.device)


def build_bonus(spaces: SpaceSpec, settings: BonusSettings, precision: torch.dtype) -> Bonus:
    """Construct `settings.bonus`, which is a built-in name or an imported class."""
    bonus_class = BONUSES.get(settings.bonus) if isinstance(settings.bonus, str) else settings.bonus
    if not (bonus_class and issubclass(bonus_class, Bonus)):
        raise Ar4eError(
            f"bonus={get_code_name(settings.bonus)} should be one of {', '.join(BONUSES)}, "
            "or a subclass of ar4e.bonuses.Bonus"
        )
    arguments = spaces, settings, precision
    with check_constructor("bonus", bonus_class, settings.bonus_kwargs):
        return bonus_class(*arguments, **settings.bonus_kwargs)
