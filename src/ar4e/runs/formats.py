"""The version of what ar4e stores, and the migrations from each earlier one.

Format 1 had the setting `place_weight`, with a head on the policy for it. Formats 1 to 3 had other
names for some modules, a minimum and maximum where format 4 has order statistics, and the
`REMOVED_SETTINGS` and `REMOVED_BONUS`.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ar4e.errors import Ar4eError

FORMAT = 4
# The settings that each format added, at the values that stored runs of earlier formats take.
ADDED_SETTINGS: dict[int, dict[str, Any]] = {
    2: {"settle": False},
    3: {"local_contrast": False, "centre_policy": False},
    4: {
        "tracker": "none",
        "env_workers": "auto",
        "env_kwargs": {},
        "wrappers": [],
        "frame_stack": "auto",
        "image_size": "auto",
        "env_timeout_seconds": 300.0,
        "encoder_kwargs": {},
        "bonus_kwargs": {},
        "learner_kwargs": {},
        "normalize_reward": False,
        "explorer_share": 0.5,
        "action_effects": True,  # without effect, as their networks are not "grid"
        "self_imitation": 0.0,
    },
}
# The defaults that changed with format 4. An earlier study keeps them, so that its runs are alike.
EARLIER_DEFAULTS: dict[str, Any] = {"network": "small", "noise_steps": 3, "self_imitation": 0.0}
# The settings that format 4 removed, at their last defaults. A preset had optimiser="adam".
REMOVED_SETTINGS: dict[str, Any] = {
    "optimiser": "muon",
    "baseline_steps": 8,
    "critic_expectile": 0.7,
}
REMOVED_BONUS = "episodic-ar4e"  # "episodic", with a factor from a submodule `lifelong`
_REMOVED_BONUS_KEYS = re.compile(r"(bonus|adam\.bonus\.(mean|square))\.lifelong\.")
_MOMENTUM_VARIANCE_RATIO = 19  # of a noisy gradient over its moving average with decay 0.9
_FORMAT_1_REMOVED_KEYS = re.compile(r"(policy|adam\.policy\.(mean|square))\.place\.")
_FORMAT_4_RENAMES = {
    r"\bplaces\.": "embedding.",
    r"\bcentring\.": "centering.",
    r"\bactions\.log_deviation$": "distribution.log_std",
    r"^(worker\d+)\.kept\.": r"\1.elite.",
}
# From format 4 on, these ids get their suite's preprocessing unless they are named with a module.
_UNPROCESSED_IDS = {
    r"ALE/[\w-]+|\w+NoFrameskip-v[04]": "ale_py",
    r"Vizdoom[\w-]+": "vizdoom.gymnasium_wrapper",
}


def parse_format_version(version: object, path: Path) -> int:
    """Return a stored format version, or raise if this release cannot read it."""
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise Ar4eError(
            f"{path} has format {version}, and this ar4e reads formats up to {FORMAT}; upgrade ar4e"
        )
    return int(str(version))


def migrate_settings(settings: dict[str, Any], version: int) -> dict[str, Any]:
    """Return settings of format `version` in the current format."""
    if version < 4 and "wrappers" not in settings:  # a run killed as it started has no version
        for pattern, module in _UNPROCESSED_IDS.items():
            if re.fullmatch(pattern, str(settings.get("env"))):
                settings = settings | {"env": f"{module}:{settings['env']}"}
    for later_version in range(version + 1, FORMAT + 1):
        settings = ADDED_SETTINGS[later_version] | settings
    if version >= 4:
        return settings
    if "bonus" in settings:
        settings["bonus"] = migrate_bonus_name(settings["bonus"])
    return {k: v for k, v in settings.items() if k not in ("place_weight", *REMOVED_SETTINGS)}


def migrate_bonus_name(name: str) -> str:
    """Return the bonus that continues a stored one."""
    return "episodic" if name == REMOVED_BONUS else name


def has_removed_variation(settings: dict[str, Any]) -> bool:
    """Return whether stored settings differ from the defaults in a way that migration loses."""
    defaults = _get_removed_defaults(settings)
    is_changed = any(settings.get(name, value) != value for name, value in defaults.items())
    return is_changed or settings.get("bonus") == REMOVED_BONUS


def migrate_arrays(arrays: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the named arrays of format `version` in the current format."""
    if version < 2:
        arrays = _remove_keys(arrays, _FORMAT_1_REMOVED_KEYS)
    if version < 4:
        for pattern, replacement in _FORMAT_4_RENAMES.items():
            arrays = {re.sub(pattern, replacement, key): x for key, x in arrays.items()}
        arrays = _remove_keys(arrays, _REMOVED_BONUS_KEYS)
        arrays = _migrate_return_statistics(_estimate_second_moments(arrays))
    return arrays


def migrate_progress(progress: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the fields of a `Progress` of format `version` in the current format."""
    if version < 4:  # one list served both the solved criterion and the early stop
        return progress | {"stop_successes": progress["successes"]}
    return progress


def select_identity_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that identify a study's run, the same in every format from 2 on."""
    added = [pair for n, values in ADDED_SETTINGS.items() if n > 2 for pair in values.items()]
    retained = {k: v for k, v in settings.items() if (k, v) not in added}
    return retained | _get_removed_defaults(settings)


def _get_removed_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    has_preset = settings.get("preset", "default") != "default"
    return REMOVED_SETTINGS | ({"optimiser": "adam"} if has_preset else {})


def _remove_keys(arrays: dict[str, Any], pattern: re.Pattern[str]) -> dict[str, Any]:
    return {key: x for key, x in arrays.items() if not pattern.match(key)}


def _estimate_second_moments(arrays: dict[str, Any]) -> dict[str, Any]:
    """Muon stored none, and Adam's first steps from 0 would be some 30 times too large."""
    estimates = {}
    for key, square in arrays.items():
        if re.match(r"adam\.\w+\.square\.", key) and not square.any():
            mean = arrays[key.replace(".square.", ".mean.", 1)]
            estimates[key] = square + _MOMENTUM_VARIANCE_RATIO * (mean**2).mean()
    return arrays | estimates


def _migrate_return_statistics(arrays: dict[str, Any]) -> dict[str, Any]:
    if "worker0.low" not in arrays:
        return arrays
    # Each range has three entries: a reward, a discounted reward sum and a return.
    low, high = (arrays[f"worker0.{name}"].astype(float) for name in ("low", "high"))
    has_returns = int(np.isfinite(low[2]))
    recent = [x for key, x in arrays.items() if re.fullmatch(r"worker\d+\.latest_returns", key)]
    statistics = {
        "reward_range": np.array([low[0], high[0]]),
        "value_range": np.array([min(0, low[1]), max(0, high[1])]),
        "top_returns": np.array([[high[2], 0]])[:has_returns],
        "bottom_returns": low[2:][:has_returns],
        "recent_returns": np.concatenate(recent).astype(float),
    }
    retained = _remove_keys(arrays, re.compile(r"worker\d+\.(low|high|latest_returns)$"))
    return retained | {f"returns.{name}": x for name, x in statistics.items()}
