"""`Config`: all settings in one flat, validated object."""

import re
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import tomli_w
from pydantic import ValidationError, ValidationInfo, field_validator, model_validator

from ar4e.config import settings as groups
from ar4e.config.parsing import (
    FACTORY,
    MAZES,
    get_code_name,
    normalize_key,
    read_toml,
    resolve_input_path,
)
from ar4e.config.presets import PRESETS
from ar4e.config.settings import BUILT_IN_NAMES, FIELDS, Settings, get_choices
from ar4e.errors import Ar4eError, format_suggestion

# For these, None means "auto".
_AUTO_SETTINGS = (
    "workers", "env_workers", "eval_episodes", "frame_stack", "image_size", "noise_steps",
)  # fmt: skip
_SETTINGS_BY_KEY = {normalize_key(name): name for name in FIELDS}


class Config(
    groups.RunSettings,
    groups.EnvSettings,
    groups.ResourceSettings,
    groups.PolicySettings,
    groups.BonusSettings,
    groups.PPOSettings,
    groups.CriticSettings,
):
    """The settings of a run, as keyword arguments. Unset ones come from the preset.

    Raises:
        Ar4eError: A setting is unknown or invalid, or contradicts another.
    """

    if not TYPE_CHECKING:  # type checkers derive the exact signature from the fields

        def __init__(self, /, **settings: Any) -> None:
            given = canonicalize_keys(settings)
            preset = PRESETS.get(normalize_key(str(given.get("preset", "default"))), {})
            try:
                super().__init__(**{**preset, **given})
            except ValidationError as error:
                raise Ar4eError(_format_validation_error(error)) from None

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_choice(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and ":" not in value and info.field_name:
            choices = {normalize_key(choice): choice for choice in get_choices(info.field_name)}
            return choices.get(normalize_key(value), value)
        return value

    @field_validator("env", mode="before")
    @classmethod
    def _normalize_env(cls, value: Any) -> Any:
        if isinstance(value, str | Path):
            return MAZES.get(normalize_key(str(value)), str(value).strip())
        if not callable(value):
            raise ValueError("should be a name, a path or a function that makes an environment")
        return value

    @field_validator("device", mode="before")
    @classmethod
    def _normalize_device(cls, value: Any) -> str:
        device = str(value).strip().lower()
        if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", device):
            raise ValueError("should be cpu, cuda or cuda:INDEX")
        return device

    @field_validator("demonstrations", mode="before")
    @classmethod
    def _normalize_dataset(cls, value: Any) -> Any:
        return fspath(value) if isinstance(value, PathLike) else value

    @field_validator("out", "init_from", "doom_wad")
    @classmethod
    def _expand_home(cls, path: Path | None) -> Path | None:
        return path and path.expanduser()

    @field_validator("bonus", "encoder", "learner", "wrappers")
    @classmethod
    def _check_code_names(cls, value: Any, info: ValidationInfo) -> Any:
        built_in = BUILT_IN_NAMES.get(info.field_name or "", ())
        for item in value if isinstance(value, tuple) else [value]:
            is_named = isinstance(item, str) and re.fullmatch(r"[\w.]+:[\w.<>]+", item)
            if not (item is None or item in built_in or is_named or hasattr(item, "__qualname__")):
                choices = "".join(f"{name!r}, " for name in built_in) + "or " * bool(built_in)
                raise ValueError(f"should be {choices}a class as module:Class")
        return value

    @field_validator("env_kwargs", "bonus_kwargs", "encoder_kwargs", "learner_kwargs")
    @classmethod
    def _check_storable(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            tomli_w.dumps(kwargs)
        except TypeError:
            raise ValueError(
                "should hold only strings, numbers, Booleans, lists and tables, which a run "
                "directory can record"
            ) from None
        return kwargs

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.workers and self.workers > self.agents:
            raise ValueError(f"workers={self.workers} cannot exceed agents={self.agents}")
        if self.serial and (self.workers or 1) > 1:
            raise ValueError(f"serial runs one worker, but workers={self.workers}")
        if self.env_workers and self.env_workers > self.agents:
            raise ValueError(f"env_workers={self.env_workers} cannot exceed agents={self.agents}")
        if self.env_workers and (self.serial or (self.workers or 1) > 1):
            conflict = "serial starts no process" if self.serial else f"workers={self.workers}"
            raise ValueError(f"env_workers={self.env_workers} serve one learner, but {conflict}")
        if self.no_task_reward and not self.uses_bonus:
            raise ValueError("no_task_reward with no bonus leaves nothing to learn from")
        if self.forward_loss == "none" and not self.inverse_loss:
            raise ValueError("forward_loss=none with inverse_loss=false leaves the bonus no loss")
        if self.forward_loss == "triplet" and self.bonus == "icm":
            raise ValueError("forward_loss=triplet needs bonus=ar4e; icm has no triplet loss")
        if self.demonstrations and not self.uses_critic:
            raise ValueError(
                "demonstrations need learner=ppo with task_critic=true and no_task_reward=false"
            )
        for name in ("bonus", "encoder", "learner"):
            value = getattr(self, name)
            if getattr(self, f"{name}_kwargs") and value in (None, *get_choices(name)):
                raise ValueError(f"{name}_kwargs need {name}=module:Class, but {name}={value}")
        return self

    @property
    def env_name(self) -> str:
        """The environment as a run directory records it."""
        return self.env if isinstance(self.env, str) else FACTORY

    @property
    def bonus_name(self) -> str:
        """The bonus as a run directory records it."""
        return get_code_name(self.bonus)

    @property
    def uses_bonus(self) -> bool:
        """Whether the run has an intrinsic reward."""
        return self.bonus != "none" and self.bonus_scale > 0

    @property
    def uses_critic(self) -> bool:
        """Whether the run has an extrinsic critic."""
        return self.learner == "ppo" and self.task_critic and not self.no_task_reward

    def replace(self, **changes: Any) -> Config:
        """Return a copy with some settings changed."""
        return Config(**{**dict(self), **changes})

    def select[Group: Settings](self, group: type[Group]) -> Group:
        """Return the settings of one group, for the component that takes them."""
        return group.model_construct(**{name: getattr(self, name) for name in group.model_fields})

    def to_dict(self) -> dict[str, Any]:
        """Return every set value as plain data. `out` is omitted, so the result is reusable."""
        values = {name: getattr(self, name) for name in FIELDS if name != "out"}
        values["env"] = self.env_name
        return {
            name: "auto" if value is None else _convert_to_plain_data(value)
            for name, value in values.items()
            if value is not None or name in _AUTO_SETTINGS
        }

    def to_toml(self) -> str:
        """Return the text of a file that `from_toml` reads back."""
        return tomli_w.dumps(self.to_dict())

    @classmethod
    def from_toml(cls, path: str | Path, **overrides: Any) -> Config:
        """Read a file of settings, then apply `overrides`.

        Relative paths in the file start from its directory.
        """
        return cls.from_table(read_toml(Path(path)), Path(path), **overrides)

    @classmethod
    def from_table(cls, table: Mapping[str, Any], path: Path, /, **overrides: Any) -> Config:
        """Validate settings that were read from `path`, then apply `overrides`."""
        try:
            settings = {
                name: resolve_input_path(name, value, path.parent)
                for name, value in canonicalize_keys(table).items()
            }
            return cls(**{**settings, **overrides})
        except Ar4eError as error:
            raise Ar4eError(f"{path}: {error}") from None


def canonicalize_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return the table keyed by field names, whatever the case and separators of its keys."""
    settings: dict[str, Any] = {}
    for key, value in table.items():
        name = _SETTINGS_BY_KEY.get(normalize_key(key))
        if name is None:
            raise Ar4eError(f"unknown setting {key!r}{format_suggestion(key, FIELDS)}")
        if name in settings:
            raise Ar4eError(f"{name} is set twice")
        settings[name] = value
    return settings


def _convert_to_plain_data(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_plain_data(item) for item in value]
    if callable(value):
        return get_code_name(value)
    return value if isinstance(value, int | float) else str(value)


def _format_validation_error(error: ValidationError) -> str:
    # One line for each setting, although a union type reports one error for each member.
    lines: dict[object, str] = {}
    for details in error.errors():
        message = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
        setting = details["loc"][0] if details["loc"] else None
        if setting:
            message = f"{setting} {message} (got {details['input']!r:.60})"
        lines.setdefault(setting, message)
    return "\n".join(lines.values())
