"""ViZDoom's Gymnasium ids, run from their cfg files by ar4e's own environment.

ViZDoom's environment writes `_vizdoom.ini` into the working directory, has no frame for a
truncation, and leaves its engine running when its process is killed.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import vizdoom
from gymnasium.envs.registration import EnvSpec

from ar4e.config import EnvSettings
from ar4e.envs.description import EnvDescription
from ar4e.envs.doom.loading import describe_doom_env
from ar4e.errors import Ar4eError

# Any other argument of ViZDoom's own environment is an engine setting, such as `vizdoom_path`.
_REGISTERED_KWARGS = ("doom_skill", "frame_skip", "max_buttons_pressed", "max_episode_steps")


def describe_vizdoom_id(spec: EnvSpec, settings: EnvSettings) -> EnvDescription:
    """Describe one of ViZDoom's ids. No engine starts, and no file of a run directory is read."""
    if settings.doom_wad:
        raise Ar4eError(f"doom_wad={settings.doom_wad} needs env to be a cfg, but env={spec.id}")
    env_kwargs = dict(settings.env_kwargs)
    doom_skill = env_kwargs.pop("doom_skill", spec.kwargs.get("doom_skill"))
    changes = {
        "env": str(Path(vizdoom.scenarios_path, spec.kwargs["scenario_config_file"])),
        "env_kwargs": env_kwargs,
        "doom_map": settings.doom_map or spec.kwargs.get("doom_map"),
    }
    description = describe_doom_env(
        settings.model_copy(update=changes),
        multi_binary=not spec.kwargs.get("max_buttons_pressed"),
        doom_skill=doom_skill,
    )
    return replace(description, input_files={})


def check_registered_kwargs(env_kwargs: dict[str, Any]) -> None:
    """Refuse arguments with which ViZDoom's own environment could write files or run programs."""
    for key, value in env_kwargs.items():
        if key not in _REGISTERED_KWARGS:
            raise Ar4eError(
                f"env_kwargs sets {key}={value!r}, but ViZDoom's own environment may only be given "
                f"{', '.join(_REGISTERED_KWARGS)}; put other settings in a cfg"
            )
