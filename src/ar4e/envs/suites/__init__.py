"""The table of well-known suites: the only modules that a stored environment id can import."""

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ar4e.envs.suites.atari import ATARI_ID_PATTERN, AtariSuite
from ar4e.envs.suites.base import Suite
from ar4e.envs.suites.crafter import CrafterSuite
from ar4e.envs.suites.minigrid import MiniGridSuite
from ar4e.envs.suites.mujoco import MuJoCoSuite, RoboticsSuite

__all__ = ["SUITES", "VIZDOOM", "Suite", "find_suite_of_env", "find_suite_of_spec"]

VIZDOOM = Suite(
    name="ViZDoom",
    id_pattern="Vizdoom",
    module="vizdoom.gymnasium_wrapper",
    env_package="vizdoom",
    requirement="vizdoom",
    preprocessing="its cfg, with the screen as the only observation",
    changes_spaces=True,
)

SUITES = (
    MiniGridSuite(
        name="MiniGrid",
        id_pattern="MiniGrid-|BabyAI-",
        module="minigrid",
        env_package="minigrid",
        requirement="minigrid",
        preprocessing="ImgObsWrapper keeps the view and leaves out the direction and mission text; "
        "reaching the goal sets 'success'",
        changes_spaces=True,
    ),
    RoboticsSuite(
        name="Gymnasium-Robotics",
        id_pattern="(Point|Ant)Maze_|Fetch|Hand(Reach|Manipulate)|AdroitHand|FrankaKitchen",
        module="gymnasium_robotics",
        env_package="gymnasium_robotics",
        requirement="gymnasium-robotics",
        preprocessing="the state and any goals form one vector, which ar4e normalizes",
    ),
    MuJoCoSuite(
        name="MuJoCo",
        id_pattern="(Ant|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted(Double)?Pendulum|Pusher|"
        "Reacher|Swimmer|Walker2d)(-|$)",
        module="mujoco",
        env_package="gymnasium.envs.mujoco",
        requirement="'gymnasium[mujoco]'",
        preprocessing="the state is one vector, which ar4e normalizes",
    ),
    AtariSuite(
        name="ALE",
        id_pattern=ATARI_ID_PATTERN,
        module="ale_py",
        env_package="ale_py",
        requirement="ale-py",
        preprocessing="AtariPreprocessing, by default with up to 30 no-ops at a reset, 4 frames "
        "per step and grayscale; the id's sticky actions; a lost life does not end the episode",
        changes_spaces=True,
    ),
    CrafterSuite(
        name="Crafter",
        id_pattern="Crafter",
        module="crafter",
        env_package="ar4e.envs.suites.crafter",
        requirement="crafter",
        preprocessing="RGB frames as rendered",
    ),
    VIZDOOM,
)


def find_suite_of_spec(spec: EnvSpec) -> Suite | None:
    """Return the suite whose package holds the entry point of `spec`."""
    entry_point = spec.entry_point
    if isinstance(entry_point, str):
        return _find_suite_of_modules([entry_point.partition(":")[0]])
    return None


def find_suite_of_env(env: gym.Env) -> Suite | None:
    """Return the suite that defines the class of the unwrapped `env`, or a base class of it."""
    return _find_suite_of_modules([base.__module__ for base in type(env.unwrapped).__mro__])


def _find_suite_of_modules(modules: list[str]) -> Suite | None:
    return next((suite for suite in SUITES if any(map(suite.contains_module, modules))), None)
