"""The Arcade Learning Environment, preprocessed as in Mnih et al. (2015)."""

import math
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ar4e.envs.suites.base import Suite, make_registered_env
from ar4e.errors import Ar4eError

FRAME_SKIP = 4
MAX_NOOP_COUNT = 30

# The games that also have ids without the namespace. This list serves to recognize those ids when
# the package is not installed.
_LEGACY_GAMES = (
    "Adventure|AirRaid|Alien|Amidar|Assault|Asterix|Asteroids|Atlantis|BankHeist|BattleZone|"
    "BeamRider|Berzerk|Bowling|Boxing|Breakout|Carnival|Centipede|ChopperCommand|CrazyClimber|"
    "Defender|DemonAttack|DoubleDunk|ElevatorAction|Enduro|FishingDerby|Freeway|Frostbite|Gopher|"
    "Gravitar|Hero|IceHockey|Jamesbond|JourneyEscape|Kangaroo|Krull|KungFuMaster|MontezumaRevenge|"
    "MsPacman|NameThisGame|Phoenix|Pitfall|Pong|Pooyan|PrivateEye|Qbert|Riverraid|RoadRunner|"
    "Robotank|Seaquest|Skiing|Solaris|SpaceInvaders|StarGunner|Tennis|TimePilot|Tutankham|UpNDown|"
    "Venture|VideoPinball|WizardOfWor|YarsRevenge|Zaxxon"
)
ATARI_ID_PATTERN = f"ALE/|({_LEGACY_GAMES})(NoFrameskip)?(-|$)"


class AtariSuite(Suite):
    """`frameskip`, `obs_type` and `max_episode_steps` in `env_kwargs` apply to agent steps."""

    frame_stack = 4
    image_size = 84

    def import_package(self) -> None:
        super().import_package()
        import ale_py

        # Otherwise each process prints a banner.
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)

    def make_env(self, spec: EnvSpec, kwargs: dict[str, Any], image_size: int | None) -> gym.Env:
        kwargs = {"obs_type": "grayscale", **kwargs}
        frame_skip = kwargs.pop("frameskip", FRAME_SKIP)
        step_limit = kwargs.pop("max_episode_steps", None)
        if not (isinstance(frame_skip, int) and frame_skip > 0):
            raise Ar4eError(f"env_kwargs: frameskip={frame_skip!r} should be a positive integer")
        is_ram = kwargs["obs_type"] == "ram"
        env = make_registered_env(spec, {**kwargs, "frameskip": frame_skip if is_ram else 1})
        game: Any = env.unwrapped
        if not is_ram:
            has_noop = not game.continuous and game.get_action_meanings()[0] == "NOOP"
            env = gym.wrappers.AtariPreprocessing(
                env,
                noop_max=MAX_NOOP_COUNT if has_noop else 0,
                frame_skip=frame_skip,
                screen_size=image_size or self.image_size,
                grayscale_obs=kwargs["obs_type"] == "grayscale",
            )
        frame_limit = game.ale.getInt("max_num_frames_per_episode")
        step_limit = step_limit or math.ceil(frame_limit / frame_skip)
        return gym.wrappers.TimeLimit(env, step_limit) if step_limit > 0 else env
