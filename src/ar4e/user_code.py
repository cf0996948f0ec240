"""Importing the user's own classes. Only the user names code; a run directory never does.

A stored name is used again only if the user has named it in this process, in a `Config` or as an
argument. A name that is merely importable could otherwise run any installed callable.
"""

import pkgutil
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

import gymnasium as gym

from ar4e.config import Config, get_code_name, is_scenario_file
from ar4e.errors import Ar4eError, UntrustedCodeError

CLASS_SETTINGS = ("bonus", "encoder", "learner", "wrappers")
POLICY_SETTINGS = ("encoder", "learner")  # what acting needs
EVALUATION_SETTINGS = (*POLICY_SETTINGS, "env", "wrappers")
TRAINING_SETTINGS = (*EVALUATION_SETTINGS, "bonus")

_trusted_objects: dict[str, Any] = {}
_trusted_env_names: set[str] = set()


class UserCode(TypedDict, total=False):
    """The classes of a stored run, named again as `module:Class` or given directly."""

    bonus: str | type | None
    encoder: str | type | None
    learner: str | type | None
    wrappers: Sequence[str | Callable[..., Any]] | None


def import_object(setting: str, name: str) -> Any:
    """Import `module` or `module:attribute`, which the user named as the value of `setting`."""
    if str(Path.cwd()) not in sys.path:  # a console script does not search the working directory
        sys.path.append(str(Path.cwd()))
    module_name = name.partition(":")[0]
    try:
        pkgutil.resolve_name(f"{module_name}:")
    except (ModuleNotFoundError, ValueError) as error:
        raise Ar4eError(f"{setting}: cannot import {module_name!r}: {error}") from error
    except Exception as error:
        message = f"{setting}: importing {module_name!r} failed:\n{traceback.format_exc()}"
        raise Ar4eError(message) from error
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ValueError) as error:
        raise Ar4eError(f"{setting}: cannot find {name!r}: {error}") from error


def import_user_code(config: Config) -> Config:
    """Return a config that the user gave, with each `module:Class` replaced by the class."""
    _trusted_env_names.add(config.env_name)
    classes = {name: _import_setting(name, getattr(config, name)) for name in CLASS_SETTINGS}
    return config.model_copy(update=classes)


def restore_user_code(
    config: Config, required: Collection[str], env: Any = None, code: UserCode | None = None
) -> Config:
    """Return a stored config with its `required` names replaced by classes.

    Args:
        config: Settings read from a run directory or a checkpoint.
        required: The settings whose code the caller will run.
        env: The environment that the user names now, if any. It is not put into the result.
        code: The classes that the user names now.

    Raises:
        UntrustedCodeError: The user has not named some required code in this process.
        Ar4eError: A named class is not the one that the run was trained with.
    """
    restored = _import_named_classes(config, code or {})
    missing: dict[str, str | list[str]] = {}
    if "env" in required and env is None and _needs_untrusted_import(config.env_name):
        missing["env"] = config.env_name
    for setting in CLASS_SETTINGS:
        if setting in restored or setting not in required:
            continue
        names = _list_code_names(getattr(config, setting))
        if not all(name in _trusted_objects for name in names):
            missing[setting] = names if setting == "wrappers" else names[0]
        elif names:
            objects = tuple(_trusted_objects[name] for name in names)
            restored[setting] = objects if setting == "wrappers" else objects[0]
    if missing:
        raise UntrustedCodeError(missing)
    return config.model_copy(update=restored)


def list_user_code(config: Config) -> dict[str, list[str]]:
    """Return the names that a new process must be given again, by setting."""
    names = {setting: _list_code_names(getattr(config, setting)) for setting in CLASS_SETTINGS}
    if _names_module(config.env_name):
        names["env"] = [config.env_name]
    return {setting: values for setting, values in names.items() if values}


@contextmanager
def check_constructor(setting: str, user_class: type, kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Report a constructor that rejects its arguments as an error in the user's settings."""
    try:
        yield
    except TypeError as error:
        raise Ar4eError(
            f"{setting}={get_code_name(user_class)} fails with {setting}_kwargs={kwargs}: {error}"
        ) from error


def _import_named_classes(config: Config, code: UserCode) -> dict[str, Any]:
    classes = {}
    for setting, value in code.items():
        if setting not in CLASS_SETTINGS:
            raise TypeError(f"unexpected keyword argument {setting!r}")
        if not value:
            continue
        classes[setting] = _import_setting(
            setting, getattr(config.replace(**{setting: value}), setting)
        )
        stored, given = (
            [get_code_name(item) for item in _list_items(items)]
            for items in (getattr(config, setting), classes[setting])
        )
        # A class may have moved to another module, as from a script's `__main__`.
        if [n.rpartition(":")[2] for n in stored] != [n.rpartition(":")[2] for n in given]:
            raise Ar4eError(
                f"{setting}={' '.join(given)}, but the run was trained with "
                f"{setting}={' '.join(stored) or 'unset'}"
            )
    return classes


def _import_setting(setting: str, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_import_setting(setting, item) for item in value)
    if not _list_code_names(value):
        return value
    imported = import_object(setting, value) if isinstance(value, str) else value
    is_function = setting == "wrappers" and callable(imported) and hasattr(imported, "__qualname__")
    if not (isinstance(imported, type) or is_function):
        raise Ar4eError(f"{setting}={value} should be a class, but is a {type(imported).__name__}")
    _trusted_objects[get_code_name(value)] = _trusted_objects[get_code_name(imported)] = imported
    return imported


def _list_items(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, tuple) else [value]) if item is not None]


def _list_code_names(value: Any) -> list[str]:
    return [name for item in _list_items(value) if ":" in (name := get_code_name(item))]


def _names_module(env_name: str) -> bool:
    return ":" in env_name and not is_scenario_file(env_name)


def _needs_untrusted_import(env_name: str) -> bool:
    return (
        _names_module(env_name)
        and env_name not in _trusted_env_names
        and not is_registered(env_name)
    )


def is_registered(env_name: str) -> bool:
    """Return whether the id of `module:id` is registered. Its module must then not be imported."""
    return env_name.rpartition(":")[2] in gym.registry
