"""Parsing setting values as users type them."""

import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any

from ar4e.errors import Ar4eError, read_text

FACTORY = "<factory>"  # what a run directory records in place of a Python environment factory

MAZES = {
    "dense": "dense",
    "sparse": "sparse",
    "verysparse": "very-sparse",
    "extremelysparse": "very-sparse",
}


def normalize_key(name: str) -> str:
    """Drop case and separators, so that `Very Sparse` and `very_sparse` compare equal."""
    return re.sub(r"[\W_]", "", name).lower()


def parse_count(value: Any) -> Any:
    """Accept 20000000, 2e7, "20M", "20_000_000" and "20,000,000"."""
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(r"[1-9]\d{0,2}([, ]\d{3})+", text):
        text = re.sub("[, ]", "", text)
    match = re.fullmatch(r"([-+]?\d[\d_]*(?:\.\d*)?(?:e[-+]?\d{1,2})?) ?([kmb]?)", text)
    if match:
        number = Decimal(match[1]) * {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}[match[2]]
        if number == int(number):
            return int(number)
    raise ValueError("should be a whole number, such as 2000000, 2M or 2e6")


def parse_auto(value: Any) -> Any:
    """Turn "auto" into None."""
    return None if isinstance(value, str) and normalize_key(value) == "auto" else value


def parse_sequence(value: Any) -> Any:
    """Accept a single item in place of a list of one."""
    return value if isinstance(value, list | tuple | range) else [value]


def parse_kwargs(value: Any) -> Any:
    """Accept a table, or `KEY=VALUE` strings whose values are TOML or else plain strings."""
    if not isinstance(value, str | list | tuple):
        return value
    kwargs: dict[str, Any] = {}
    for item in parse_sequence(value):
        key, separator, text = (part.strip() for part in str(item).partition("="))
        if not (key and separator):
            raise ValueError("should be KEY=VALUE pairs")
        if key in kwargs:
            raise ValueError(f"sets {key} twice")
        try:
            # Python's spelling of a Boolean would otherwise become a string, which is truthy.
            literal = text.lower() if text in ("True", "False") else text
            kwargs[key] = tomllib.loads(f"value = {literal}")["value"]
        except tomllib.TOMLDecodeError:
            kwargs[key] = text
    return kwargs


def get_code_name(value: Any) -> str:
    """Return the `module:Class` name that a run directory records for a class or a name."""
    return value if isinstance(value, str) else f"{value.__module__}:{value.__qualname__}"


def is_scenario_file(env: Any) -> bool:
    """Return whether `env` is the path of a ViZDoom cfg or WAD."""
    return isinstance(env, str) and env.lower().endswith((".cfg", ".wad"))


def is_dataset_id(dataset: Any) -> bool:
    """Return whether `dataset` is a string of Minari's form `[namespace/]name-vN`."""
    return isinstance(dataset, str) and bool(
        re.fullmatch(r"([-\w][-\w/]*[-\w]/)?[-\w]+-v\d+", dataset)
    )


def resolve_input_path(setting: str, value: Any, directory: Path) -> Any:
    """Make a setting that names an input file absolute, relative to `directory`."""
    if not isinstance(value, str | Path):
        return value
    path = (directory / Path(value).expanduser()).absolute()
    is_path = (
        setting in ("init_from", "doom_wad")
        or (setting == "env" and is_scenario_file(value))
        or (setting == "demonstrations" and (path.exists() or not is_dataset_id(value)))
    )
    return str(path) if is_path else value


def read_toml(path: Path) -> dict[str, Any]:
    """Read a non-empty TOML file."""
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise Ar4eError(f"{path} is not valid TOML: {error}") from None
    if not table:
        raise Ar4eError(f"{path} holds no settings")
    return table
