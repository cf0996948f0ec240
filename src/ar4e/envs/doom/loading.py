"""From a run's settings to the description of a ViZDoom environment."""

import functools
import textwrap
from collections.abc import Iterator
from pathlib import Path

from ar4e.config import MAZES, EnvSettings, is_scenario_file
from ar4e.envs.description import EnvDescription, MapLayout
from ar4e.envs.doom.env import FRAME_SIZE, FRAME_SKIP, FRAME_STACK, DoomEnv
from ar4e.envs.doom.scenario import Scenario, make_maze_scenario, read_scenario
from ar4e.errors import Ar4eError
from ar4e.spaces import DEFAULT_MAX_IMAGE_SIZE, SpaceSpec

ENGINE_BYTES = 8 << 20
CELL_SIZE = 32  # map units: the player's width


def describe_doom_env(
    settings: EnvSettings,
    run_path: Path | None = None,
    *,
    multi_binary: bool = False,
    doom_skill: int | None = None,
) -> EnvDescription:
    """Describe a built-in maze, a cfg or a WAD. No engine starts.

    Args:
        settings: `env` names the maze or the file. `doom_map`, `doom_wad`, `frame_stack` and
            `image_size` are applied, and `wrappers` are not.
        run_path: The run directory that `settings` were read from. Its copies of the files are
            used, and may set only gameplay.
        multi_binary: Whether an action is any combination of buttons.
        doom_skill: The difficulty, in place of the cfg's.

    Returns:
        The description of a `DoomEnv`.
    """
    scenario = _load_scenario(settings, run_path)
    if doom_skill is not None:
        scenario = scenario.replace_skill(doom_skill)
    frame_stack, image_size = settings.frame_stack or FRAME_STACK, settings.image_size or FRAME_SIZE
    return describe_scenario(scenario, frame_stack, image_size, multi_binary)


def describe_scenario(
    scenario: Scenario,
    frame_stack: int = FRAME_STACK,
    image_size: int = FRAME_SIZE,
    multi_binary: bool = False,
) -> EnvDescription:
    """Describe the `DoomEnv` with these arguments."""
    if frame_stack >= image_size:  # the shorter end of an image's shape is read as its channels
        raise Ar4eError(f"frame_stack={frame_stack} should be less than image_size={image_size}")
    make = functools.partial(
        DoomEnv, scenario, frame_stack=frame_stack, image_size=image_size, multi_binary=multi_binary
    )
    env = make()
    return EnvDescription(
        make,
        SpaceSpec.from_spaces(
            env.observation_space, env.action_space, max(image_size, DEFAULT_MAX_IMAGE_SIZE)
        ),
        env.max_episode_steps,
        takes_render_mode=True,
        position_key="position",
        map_layout=MapLayout(CELL_SIZE, scenario.level.walls, scenario.level.goal),
        notes=tuple(_generate_notes(env)),
        input_files=scenario.serialize_files() if is_scenario_file(scenario.name) else {},
        bytes_per_env=ENGINE_BYTES,
    )


def _load_scenario(settings: EnvSettings, run_path: Path | None) -> Scenario:
    name = str(settings.env)
    suffix = Path(name).suffix.lower()
    if settings.env_kwargs:
        raise Ar4eError(
            f"env_kwargs={settings.env_kwargs} do not apply to env={name}; "
            "a ViZDoom scenario takes its options from a cfg"
        )
    if settings.doom_wad and suffix != ".cfg":
        raise Ar4eError(f"doom_wad={settings.doom_wad} needs a .cfg as env, but env={name}")
    if name in MAZES.values():
        return make_maze_scenario(name, settings.doom_map)
    if run_path and (copy_path := run_path / f"scenario{suffix}").exists():
        return read_scenario(copy_path, settings.doom_map, is_stored=True)
    # A checkpoint outside its run directory has no copy, but it still chose the path.
    path = Path(name).expanduser()
    return read_scenario(path, settings.doom_map, settings.doom_wad, is_stored=run_path is not None)


def _generate_notes(env: DoomEnv) -> Iterator[str]:
    scenario, level = env.scenario, env.scenario.level
    limit = f"{env.max_episode_steps:,} steps" if env.max_episode_steps else "none"
    yield (
        f"ViZDoom map {level.name}; time limit: {limit}; "
        f"actions, each for {FRAME_SKIP} tics: {', '.join(env.action_labels)}."
    )
    if other_maps := [name for name in scenario.map_names if name != level.name]:
        names = textwrap.shorten(", ".join(other_maps), 40, placeholder=" ...")
        yield f"Other maps, which --doom-map chooses: {names}"
    if scenario.game_args:
        yield f"Engine arguments: {scenario.game_args}"
    if scenario.is_bare_wad and is_scenario_file(scenario.name):
        wad_path = Path(scenario.name)
        note = "A bare WAD has the built-in mazes' buttons and time limit"
        if (cfg_path := wad_path.with_suffix(".cfg")).exists():
            yield f"{note}; {cfg_path.name} is not read. To use it, give it as --env."
        else:
            yield f"{note}. For others, give a cfg as --env and this file as --doom-wad."
    if not level.has_exit:
        yield f"{level.name} has no exit, so there is no success rate and no early stop."
    elif level.exit_needs_reward:
        yield "Success is ending the map alive with a reward."
    elif scenario.is_bare_wad:
        yield "Success is ending the map alive, which pays 1."
    else:
        exit_reward = scenario.configure_game().get_map_exit_reward()
        yield f"Success is ending the map alive; map_exit_reward = {exit_reward:g}."
