"""From a run's settings to an `EnvDescription`."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from ar4e.config import FACTORY, Config, EnvSettings, get_code_name, is_scenario_file
from ar4e.envs.builder import EnvBuilder
from ar4e.envs.description import EnvDescription, MapLayout, SuccessRule
from ar4e.envs.doom.loading import describe_doom_env
from ar4e.envs.names import find_env, is_doom_name, resolve_env_name
from ar4e.envs.probe import describe_serial_env, describe_vector_env, has_parameter
from ar4e.envs.stored_kwargs import list_unsafe_keys, select_shared_kwargs, trust_kwargs
from ar4e.envs.suites import VIZDOOM, Suite, find_suite_of_spec
from ar4e.envs.suites.vizdoom import check_registered_kwargs, describe_vizdoom_id
from ar4e.errors import Ar4eError

__all__ = ["EnvLike", "resolve_env", "resolve_env_name", "resolve_stored_env"]

EnvLike = str | Path | Callable[..., Any]


def resolve_env(settings: EnvSettings, run_path: Path | None = None) -> EnvDescription:
    """Check an environment and describe it.

    Args:
        settings: From a config that has passed through `import_user_code` or `restore_user_code`.
        run_path: The run directory that the settings were read from, if any.

    Raises:
        Ar4eError: The environment cannot be made or trained on with these settings, or stored
            `env_kwargs` could name a file or code.
    """
    env = settings.env
    if isinstance(env, str) and run_path is None:
        trust_kwargs(resolve_env_name(env), settings.env_kwargs)
    elif isinstance(env, str) and list_unsafe_keys(env, settings.env_kwargs):
        raise Ar4eError(
            f"the run's env_kwargs={settings.env_kwargs} could name a file or code, which a run "
            f"directory cannot choose; if you trust them, add --env {shlex.quote(env)}"
        )
    if is_doom_name(env):
        description = _wrap_doom_env(describe_doom_env(settings, run_path), settings)
    else:
        source = env if callable(env) else find_env(env, is_stored=run_path is not None)
        if isinstance(source, EnvSpec):
            description = _describe_id(source, settings)
        else:
            description = _describe_gymnasium_env(source, settings)
    description = _apply_keys(description, settings)
    notes = (*description.notes, *_list_setting_notes(settings), *description.spaces.list_notices())
    return replace(description, notes=tuple(dict.fromkeys(notes)))


def resolve_stored_env(config: Config, run_path: Path, env: EnvLike | None) -> EnvDescription:
    """Describe a stored run's environment, or the `env` that the user names in its place.

    Another environment keeps the run's wrappers, `frame_stack`, `image_size` and keys, since the
    networks depend on them. It gets only those `env_kwargs` that `select_shared_kwargs` returns.

    Args:
        config: The run's settings, from `restore_user_code`.
        run_path: The run directory.
        env: The environment that the user names now, if any.
    """
    settings = config.select(EnvSettings)
    if env is None:
        return resolve_env(settings, run_path)
    given = Config(env=env).env
    source: Any = given
    if isinstance(given, str) and not is_doom_name(given):
        given = resolve_env_name(given)
        source = find_env(given, is_stored=False)
    if _is_same_env(config.env_name, given, source):
        return resolve_env(settings.model_copy(update={"env": given}))
    kwargs = {}
    if isinstance(source, EnvSpec):
        kwargs = select_shared_kwargs(config.env_name, settings.env_kwargs, source)
    changes = {"env": given, "env_kwargs": kwargs, "doom_map": None, "doom_wad": None}
    description = resolve_env(settings.model_copy(update=changes))
    omitted = {key: value for key, value in settings.env_kwargs.items() if key not in kwargs}
    notes = [f"The run's env_kwargs={omitted} are not passed to this env."] if omitted else []
    return replace(description, notes=(*description.notes, *notes))


def _is_same_env(stored_name: str, given: Any, source: Any) -> bool:
    if is_scenario_file(given):
        return Path(given).expanduser().resolve() == Path(stored_name).expanduser().resolve()
    if not callable(source):
        return given == stored_name
    # A class may have moved to another module, or be given directly instead of by name.
    return stored_name in (FACTORY, given) or (
        stored_name.partition(":")[2] == getattr(source, "__qualname__", None)
    )


def _describe_id(spec: EnvSpec, settings: EnvSettings) -> EnvDescription:
    if spec.namespace == "ar4e" and not settings.env_kwargs:
        maze_settings = settings.model_copy(update={"env": spec.kwargs["maze"]})
        return _wrap_doom_env(describe_doom_env(maze_settings), settings)
    suite = find_suite_of_spec(spec)
    if suite is None:
        return _describe_gymnasium_env(spec, settings)
    note = f"{suite.name} preprocessing for {spec.id}: {suite.preprocessing}."
    if suite.changes_spaces and ":" in str(settings.env):
        if suite is VIZDOOM:
            check_registered_kwargs(settings.env_kwargs)
        note = f"{settings.env} has no preprocessing; env={spec.id} has {suite.name}'s usual one."
        description = _describe_gymnasium_env(spec, settings)
    elif suite is VIZDOOM:
        description = _wrap_doom_env(describe_vizdoom_id(spec, settings), settings)
    else:
        description = _describe_gymnasium_env(spec, settings, suite)
    return replace(description, notes=(note, *description.notes))


def _describe_gymnasium_env(
    source: EnvSpec | Callable[..., Any], settings: EnvSettings, suite: Suite | None = None
) -> EnvDescription:
    for name in ("doom_map", "doom_wad"):
        if value := getattr(settings, name):
            raise Ar4eError(f"{name}={value} needs env to be a ViZDoom cfg or WAD")
    notes = []
    if callable(source) and has_parameter(source, "num_envs"):
        description = describe_vector_env(source, settings)
    else:
        builder = EnvBuilder(
            source,
            settings.env_kwargs,
            suite,
            settings.wrappers,
            settings.image_size,
            settings.frame_stack or (suite.frame_stack if suite else 1),
            _list_info_keys(settings),
        )
        description = describe_serial_env(builder, settings)
        if suite and suite.image_size:
            notes.append(_format_observation_note(description, builder.frame_stack))
    if not settings.success_key:
        notes.append(_format_success_note(description.success))
    return replace(description, notes=tuple(notes))


def _wrap_doom_env(doom: EnvDescription, settings: EnvSettings) -> EnvDescription:
    """Add the user's wrappers. The environment itself resizes and stacks its frames."""
    if not settings.wrappers:
        return doom
    builder = EnvBuilder(doom.make, wrappers=settings.wrappers, image_size=settings.image_size)
    wrapped = describe_serial_env(builder, settings)
    return replace(doom, make=builder, spaces=wrapped.spaces, position_key=wrapped.position_key)


def _list_info_keys(settings: EnvSettings) -> tuple[str, ...]:
    success_keys = (settings.success_key,) if settings.success_key else SuccessRule().keys
    return (*success_keys, *filter(None, [settings.position_key]))


def _apply_keys(description: EnvDescription, settings: EnvSettings) -> EnvDescription:
    if settings.success_key:
        rule = replace(description.success, keys=(settings.success_key,), is_required=True)
        notes = (*description.notes, _format_success_note(rule))
        description = replace(description, success=rule, notes=notes)
    if settings.position_key not in (None, description.position_key):
        # A maze's walls are in the coordinates of its `achieved_goal`, but not of other keys.
        is_same_frame = settings.position_key == "achieved_goal"
        layout = description.map_layout if is_same_frame else MapLayout()
        description = replace(description, position_key=settings.position_key, map_layout=layout)
    return description


def _format_success_note(rule: SuccessRule) -> str:
    keys = " or ".join(map(repr, rule.keys))
    step = "any step" if rule.any_step else "the last step"
    return f"Success, if the environment reports {keys}, counts at {step} of an episode."


def _format_observation_note(description: EnvDescription, frame_stack: int) -> str:
    shapes = ", ".join(str(field.shape) for field in description.spaces.fields)
    return f"Observations have shape {shapes}, with frame_stack={frame_stack}."


def _list_setting_notes(settings: EnvSettings) -> list[str]:
    notes = []
    if settings.wrappers:
        notes.append(f"Wrappers: {', '.join(map(get_code_name, settings.wrappers))}.")
    if size := settings.image_size:
        notes.append(f"Images are resized to {size}x{size}.")
    if (settings.frame_stack or 1) > 1:
        notes.append(f"Each input stacks {settings.frame_stack} consecutive observations.")
    return notes
