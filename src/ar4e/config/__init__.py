"""Typed settings. Each one is a field of `Config`, a command-line flag and a TOML key."""

from ar4e.config.config import Config, canonicalize_keys
from ar4e.config.parsing import (
    FACTORY,
    MAZES,
    get_code_name,
    is_dataset_id,
    is_scenario_file,
    normalize_key,
    parse_count,
    read_toml,
    resolve_input_path,
)
from ar4e.config.presets import PRESETS
from ar4e.config.settings import (
    FIELDS,
    MAX_EPISODES,
    MAX_WORKERS,
    SETTING_GROUPS,
    BonusSettings,
    CriticSettings,
    EncoderSettings,
    EnvSettings,
    LearnerSettings,
    PolicySettings,
    PPOSettings,
    get_choices,
)

__all__ = [
    "FACTORY",
    "FIELDS",
    "MAX_EPISODES",
    "MAX_WORKERS",
    "MAZES",
    "PRESETS",
    "SETTING_GROUPS",
    "BonusSettings",
    "Config",
    "CriticSettings",
    "EncoderSettings",
    "EnvSettings",
    "LearnerSettings",
    "PPOSettings",
    "PolicySettings",
    "canonicalize_keys",
    "get_choices",
    "get_code_name",
    "is_dataset_id",
    "is_scenario_file",
    "normalize_key",
    "parse_count",
    "read_toml",
    "resolve_input_path",
]
