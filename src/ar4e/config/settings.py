"""Every setting, in groups. A component takes its own group, and `Config` inherits all of them."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ar4e.config.parsing import parse_auto, parse_count, parse_kwargs, parse_sequence

MAX_AGENTS = 8192
MAX_WORKERS = 128
MAX_STEPS = 10**12
MAX_EPISODES = 1_000_000

# The built-in names of the settings that also take a class.
BUILT_IN_NAMES = {
    "bonus": ("episodic", "none", "icm", "ar4e", "rnd", "e3b", "noveld", "etd"),
    "learner": ("ppo", "a3c"),
}

if TYPE_CHECKING:

    class _Parsed[Value, Input]:
        """To a type checker, a field that is given as `Input` and read as `Value`."""

        def __get__(self, instance: object, owner: type) -> Value: ...
        def __set__(self, instance: object, value: Input) -> None: ...

    type _CountInput = int | float | str
    Count = _Parsed[int, _CountInput]
    AutoCount = _Parsed[int | None, _CountInput | None]
    Counts = _Parsed[tuple[int, ...], Sequence[_CountInput]]
    OptionalPath = _Parsed[Path | None, str | PathLike[str] | None]
    Kwargs = _Parsed[dict[str, Any], Mapping[str, Any] | Sequence[str]]
    Wrappers = _Parsed[tuple[Any, ...], Sequence[str | Callable[..., Any]]]
    Env = _Parsed[str | Callable[..., Any], str | PathLike[str] | Callable[..., Any]]
else:
    Count = Annotated[int, BeforeValidator(parse_count)]
    AutoCount = Annotated[Count | None, BeforeValidator(parse_auto)]
    Counts = Annotated[tuple[Annotated[Count, Field(ge=1)], ...], BeforeValidator(parse_sequence)]
    OptionalPath = Path | None
    Kwargs = Annotated[dict[str, Any], BeforeValidator(parse_kwargs)]
    Wrappers = Annotated[tuple[Any, ...], BeforeValidator(parse_sequence)]
    Env = str | Callable[..., Any]


def _field(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Settings(BaseModel):
    """An immutable group of settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class RunSettings(Settings):
    """The length, seed and outputs of a run."""

    preset: Literal["default", "poster", "ppo"] = _field(
        "default",
        "The source of unset settings: the default algorithm, AR4E as published, or textbook PPO.",
    )
    steps: Count = _field(
        2_000_000, "The run ends after this many steps, summed over agents.", ge=1, le=MAX_STEPS
    )
    seed: Count = _field(0, "Seeds the networks, the actions and the environments.", ge=0, lt=2**63)
    out: OptionalPath = _field(None, "The run directory. By default it is a new one under runs/.")
    init_from: OptionalPath = _field(None, "A run or checkpoint whose networks start this run.")
    snapshots: Counts = _field((), "Steps at which a checkpoint is retained.", max_length=1000)
    stop_success: float = _field(
        0.97, "The run stops at this success rate over the stop window; 0 never stops.", ge=0, le=1
    )
    stop_window: Count = _field(200, "The number of episodes in the stop window.", ge=1, le=10_000)
    eval_episodes: AutoCount = _field(
        None,
        "Episodes of the final evaluation; auto is 100, or as many as training completed.",
        ge=0,
        le=MAX_EPISODES,
    )
    checkpoint_seconds: float = _field(30.0, "The time between checkpoints.", ge=0)
    tracker: Literal["none", "wandb", "mlflow"] = _field(
        "none", "An experiment tracker that receives the metrics, besides CSV and TensorBoard."
    )


class EnvSettings(Settings):
    """How the environment is made. Evaluation makes it in the same way."""

    env: Env = _field(
        "very-sparse",
        "The task: dense, sparse, very-sparse, a Gymnasium id, module:id, module:Class, "
        "module:function, or a ViZDoom .cfg or .wad.",
    )
    env_kwargs: Kwargs = _field({}, "Keyword arguments of the environment's constructor.")
    wrappers: Wrappers = _field((), "Gymnasium wrappers as module:Class, innermost first.")
    frame_stack: AutoCount = _field(
        None, "Consecutive observations in one input; auto is the suite's convention.", ge=1, le=64
    )
    image_size: AutoCount = _field(
        None,
        "Images are resized to this height and width; auto is the suite's convention, "
        "or at most 64.",
        ge=20,
        le=512,
    )
    success_key: str | None = _field(
        None, "The key of the success flag in info, if it is neither is_success nor success."
    )
    position_key: str | None = _field(
        None, "The key of the agent's position in info or in a Dict observation, for maps only."
    )
    doom_map: str | None = _field(None, "The map of a ViZDoom WAD to play, such as MAP02.")
    doom_wad: OptionalPath = _field(None, "The WAD to play with a ViZDoom cfg, replacing its own.")
    env_timeout_seconds: float = _field(
        300.0, "An environment call that takes longer ends the run; 0 waits forever.", ge=0
    )


class ResourceSettings(Settings):
    """Processes and hardware."""

    agents: Count = _field(16, "The number of parallel environments.", ge=1, le=MAX_AGENTS)
    workers: AutoCount = _field(
        None,
        "The number of processes that act and learn; auto is one per core, or 1 with a GPU.",
        ge=1,
        le=MAX_WORKERS,
    )
    env_workers: AutoCount = _field(
        None,
        "The number of processes that only step environments, for one learner; auto is one per "
        "remaining core with a GPU, and otherwise 0.",
        ge=0,
        le=MAX_WORKERS,
    )
    device: str = _field("cpu", "The device of the networks: cpu, cuda or cuda:INDEX.")
    precision: Literal["auto", "float32", "bfloat16"] = _field(
        "auto", "The precision of image networks; auto is bfloat16 where the hardware has it."
    )
    serial: bool = _field(False, "Runs one worker inside the calling process, for debugging.")


class EncoderSettings(Settings):
    """The observation encoder of the policy and of the built-in bonuses."""

    network: Literal["auto", "patch", "small", "poster", "grid"] = _field(
        "auto",
        "The built-in network: two layers on an image's patches, 16-32-32-32 convolutions with "
        "ReLU, 4 x 32 with ELU, or two layers on a grid's cells; auto is that of init_from, or "
        "grid for a grid, small for images above 64 pixels, and otherwise patch.",
    )
    encoder: str | type | None = _field(
        None, "Your own encoder as module:Class, which replaces the built-in one."
    )
    encoder_kwargs: Kwargs = _field({}, "Keyword arguments of your encoder's constructor.")
    local_contrast: bool = _field(False, "Standardizes each image by its own mean and variance.")


class PolicySettings(EncoderSettings):
    """The actor-critic network."""

    recurrent: bool = _field(False, "Gives the policy an LSTM.")
    centre_policy: bool = _field(
        False, "Subtracts running means from the policy's features and value targets."
    )
    action_effects: bool = _field(
        True, "With network=grid, PPO's policy prefers actions that it predicts to change the grid."
    )


class LearnerSettings(Settings):
    """What all learners have in common."""

    learner: str | type = _field("ppo", "The update rule, or your own as module:Class.")
    learner_kwargs: Kwargs = _field({}, "Keyword arguments of your learner's constructor.")
    rollout: Count = _field(64, "Steps of each agent between updates.", ge=1, le=8192)
    noise_steps: AutoCount = _field(
        None,
        "Consecutive steps that reuse one action-noise sample in training; auto is 3, or 1 on a "
        "grid and while rewards are frequent.",
        ge=1,
        le=8192,
    )
    discount: float = _field(0.993, "The discount factor of the task's reward.", gt=0, lt=1)
    gae_lambda: float = _field(0.9, "The λ of generalized advantage estimation.", ge=0, le=1)
    learning_rate: float = _field(
        2.5e-3,
        "The policy's learning rate. A3C multiplies it by the square root of a worker's agents, "
        "and PPO with a task critic by 0.4 if observations have a desired_goal.",
        gt=0,
    )
    max_grad_norm: float = _field(0.5, "The policy's gradient norm is clipped to this.", gt=0)
    entropy_weight: float = _field(0.03, "The weight of the entropy in the policy's loss.", ge=0)
    value_weight: float = _field(0.5, "The weight of the squared value error in that loss.", ge=0)
    clip_reward: bool = _field(False, "Clips the task's rewards to ±1 for learning.")
    no_task_reward: bool = _field(False, "Learns from the bonus alone, as in pre-training.")
    bonus_learning_rate: float = _field(
        1e-3, "The bonus's learning rate. A3C scales it as it does the policy's.", gt=0
    )
    bonus_max_grad_norm: float = _field(10.0, "The bonus's gradient norm is clipped to this.", gt=0)


class PPOSettings(LearnerSettings):
    """PPO."""

    epochs: Count = _field(2, "The number of passes over each rollout.", ge=1, le=1000)
    minibatches: Count = _field(4, "The number of gradient steps in each pass.", ge=1, le=1000)
    clip_range: float = _field(0.2, "The probability ratio is clipped to 1 ± this.", gt=0)
    bonus_updates: Count = _field(8, "Gradient steps of the bonus per rollout.", ge=1, le=1000)
    normalize_reward: bool = _field(
        False,
        "Without a task critic, divides rewards by the running standard deviation of the return.",
    )


class CriticSettings(Settings):
    """The extrinsic critic, which gives PPO a second advantage stream."""

    task_critic: bool = _field(
        True, "Learns the value of the task's reward from replay, apart from that of the bonus."
    )
    task_share: float = _field(
        0.5,
        "The minimum weight of the task's advantage. The bonus's advantage has the rest, so this "
        "setting balances task and exploration.",
        ge=0,
        le=1,
    )
    bonus_discount: float = _field(
        0.97, "The discount factor of the bonus when there is a task critic.", gt=0, lt=1
    )
    explorer_share: float = _field(
        0.5,
        "The fraction of agents that follow the bonus alone while returns are not improving.",
        ge=0,
        le=0.9,
    )
    settle: bool = _field(
        True,
        "Anneals the learning rate and entropy weight as most episodes become elite. With dense "
        "rewards, the learning rate also falls to 0 over the last fifth of steps.",
    )
    critic_trail: bool = _field(
        True, "Gives the critic moving averages of the episode's embeddings."
    )
    critic_resolution: float = _field(
        0.002,
        "The critic's scale is logarithmic above this fraction of the typical peak value.",
        ge=1e-6,
    )
    critic_kept_share: float = _field(
        0.5, "The fraction of the critic's examples that come from elite episodes.", ge=0, le=0.9
    )
    self_imitation: float = _field(
        0.3,
        "The weight of cloning the agent's own episodes that reached a goal, without their loops. "
        "It applies to feed-forward policies without images.",
        ge=0,
    )
    demonstrations: str | None = _field(
        None, "A local Minari dataset, by id or path, whose episodes the agent learns from."
    )


class BonusSettings(EncoderSettings):
    """The intrinsic reward."""

    bonus: str | type = _field("episodic", "The intrinsic reward, or your own as module:Class.")
    bonus_kwargs: Kwargs = _field({}, "Keyword arguments of your bonus's constructor.")
    bonus_scale: float = _field(
        0.05,
        "Multiplies the bonus; 0 disables it. This weights it against the task's reward only "
        "without a task critic. With one, both advantages are standardized, and task_share "
        "weights them.",
        ge=0,
    )
    normalise_bonus: bool = _field(True, "Standardizes the bonus before scaling it.")
    replay_mib: Count = _field(
        256,
        "The size of the replay buffer over all workers. It grows beyond this to hold one whole "
        "episode for each agent.",
        ge=1,
        le=65536,
    )
    forward_loss: Literal["full", "regression", "triplet", "none"] = _field(
        "full", "The forward loss of AR4E: L_F, L_F1, L_F2 or none."
    )
    inverse_loss: bool = _field(True, "Trains the inverse model of AR4E and ICM with L_I.")
    forward_weight: float = _field(0.002, "The weight of L_F relative to L_I.", ge=0)
    triplet_weight: float = _field(0.1, "The weight γ of L_F2 in L_F.", ge=0)
    margin: float = _field(10.0, "The margin m of the triplet loss.", ge=0)


# In the order of `--help` and the reference. A setting belongs to the first group that has it.
SETTING_GROUPS: dict[str, type[Settings]] = {
    "Run": RunSettings,
    "Environment": EnvSettings,
    "Resources": ResourceSettings,
    "Networks": PolicySettings,
    "Bonus": BonusSettings,
    "Learner": LearnerSettings,
    "PPO": PPOSettings,
    "Extrinsic critic": CriticSettings,
}
FIELDS = {name: f for group in SETTING_GROUPS.values() for name, f in group.model_fields.items()}


def get_choices(setting: str) -> tuple[str, ...]:
    """Return the named values of a setting, or () if it has none."""
    annotation = FIELDS[setting].annotation
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return BUILT_IN_NAMES.get(setting, ())
