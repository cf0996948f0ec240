"""What a resumed run may change, and the checks that refuse everything else."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ar4e.config import FACTORY, Config, is_scenario_file
from ar4e.config.settings import FIELDS
from ar4e.envs.description import EnvDescription
from ar4e.envs.names import find_env, is_doom_name, resolve_env_name
from ar4e.envs.resolve import EnvLike, resolve_stored_env
from ar4e.errors import Ar4eError
from ar4e.runs.checkpoint import Checkpoint
from ar4e.runs.logs import read_episodes
from ar4e.runs.progress import Progress
from ar4e.training.recorder import has_stopped_early
from ar4e.user_code import CLASS_SETTINGS

# These neither change nor drop trained weights, and do not define the environment.
EDITABLE_SETTINGS = frozenset((
    "preset", "steps", "seed", "out", "init_from", "snapshots", "stop_success", "stop_window",
    "eval_episodes", "checkpoint_seconds", "tracker", "env_timeout_seconds",
    "agents", "env_workers", "device", "precision", "serial",
    "rollout", "noise_steps", "discount", "gae_lambda", "learning_rate", "max_grad_norm",
    "entropy_weight", "value_weight", "epochs", "minibatches", "clip_range",
    "bonus_learning_rate", "bonus_max_grad_norm", "bonus_updates", "bonus_discount", "replay_mib",
    "forward_weight", "triplet_weight", "margin",
    "task_share", "settle", "critic_kept_share", "self_imitation",
    "demonstrations",
))  # fmt: skip
# At 0 these remove a network, so they may change only between positive values.
RESCALABLE_SETTINGS = frozenset(("bonus_scale", "explorer_share"))


def check_config_edits(config: Config, trained_config: Config) -> None:
    """Refuse a `config.toml` that differs from the checkpoint in a setting that cannot change."""
    edited, trained = config.to_dict(), trained_config.to_dict()
    names = [
        name
        for name in FIELDS
        if name not in EDITABLE_SETTINGS
        and _get_identity(name, edited.get(name)) != _get_identity(name, trained.get(name))
    ]
    if names:
        raise Ar4eError(
            f"cannot resume: {_format_settings(names, edited)} in config.toml, but the checkpoint "
            f"has {_format_settings(names, trained)}"
        )


def resolve_resumed_env(config: Config, run_path: Path, env: EnvLike | None) -> EnvDescription:
    """Describe the run's environment, and refuse an `env` argument that names another one."""
    if env is None:
        return resolve_stored_env(config, run_path, None)
    given = resolve_env_version(Config(env=env))
    resolve = _resolve_same_scenario if is_doom_name(given.env) else _resolve_same_env
    if description := resolve(config, run_path, given.env):
        return description
    names = [c.env_name.replace(FACTORY, "<a Python function>") for c in (given, config)]
    raise Ar4eError(
        f"cannot resume: env={names[0]}, but the run was trained with env={names[1]}; to continue "
        "its networks in another environment, start a new run with --init-from"
    )


def resolve_env_version(config: Config) -> Config:
    """Return a config that the user gave, with the version that its `env` id stands for now."""
    return config if callable(config.env) else config.replace(env=resolve_env_name(config.env))


def apply_total_steps(
    config: Config, checkpoint: Checkpoint | None, steps: int | str | None, summary: dict[str, Any]
) -> Config:
    """Return `config` with a new total of `steps`, if one is given."""
    if steps is None:
        return config
    config = config.replace(steps=steps)
    if checkpoint is None:
        return config
    if config.steps < min(checkpoint.progress.steps, checkpoint.config.steps):
        raise Ar4eError(
            f"steps={config.steps:,} is the run's total, and it has done "
            f"{checkpoint.progress.steps:,} already"
        )
    is_confirmed = summary.get("finished") and summary.get("stop_reason", "success") == "success"
    if is_confirmed and has_stopped_early(config, checkpoint.progress):
        return config.replace(stop_success=0)  # it would otherwise stop again at once
    return config


def restore_first_reward_step(run_path: Path, progress: Progress) -> None:
    """Set `first_reward_step` from `episodes.csv`, because formats 1 to 3 did not store it."""
    episodes = read_episodes(run_path)
    steps = episodes["step"][(episodes["return"] > 0) | (episodes["success"] == 1)]
    if len(steps) and steps.min() <= progress.steps:
        progress.first_reward_step = int(steps.min())


def _resolve_same_scenario(config: Config, run_path: Path, env: Any) -> EnvDescription | None:
    stored = config.env_name
    if not (is_scenario_file(env) and is_scenario_file(stored)):
        return resolve_stored_env(config, run_path, None) if env == stored else None
    if Path(env).expanduser().resolve() == Path(stored).resolve():
        # The run's copy comes first, because the original may have been edited. The original is
        # needed when the copy has a setting that only a trusted file may have.
        with suppress(Ar4eError):
            return resolve_stored_env(config, run_path, None)
        return resolve_stored_env(config, run_path, env)
    description = resolve_stored_env(config, run_path, env)
    files = {run_path / name: data for name, data in description.input_files.items()}
    is_same = all(path.is_file() and path.read_bytes() == data for path, data in files.items())
    return description if is_same else None


def _resolve_same_env(config: Config, run_path: Path, env: Any) -> EnvDescription | None:
    stored = config.env_name
    if env == stored or (callable(env) and stored == FACTORY):
        return resolve_stored_env(config, run_path, env)
    source = env if callable(env) else find_env(env, is_stored=False)
    name = f":{getattr(env, '__qualname__', '')}" if callable(env) else env
    (module, _, env_id), (stored_module, _, stored_id) = (x.rpartition(":") for x in (name, stored))
    # What a script has registered or defined needs a module on the command line, and the reverse.
    is_same = env_id == stored_id and len({module, stored_module} - {"", "__main__"}) <= 1
    if callable(source):
        is_same = stored == FACTORY or (is_same and bool(stored_module))
        return resolve_stored_env(config, run_path, env) if is_same else None
    # The id is registered now. The stored spelling decides the preprocessing, and imports nothing.
    spelling = None if stored_module else stored
    return resolve_stored_env(config, run_path, spelling) if is_same else None


def _get_identity(name: str, value: Any) -> Any:
    if name in RESCALABLE_SETTINGS:
        return value > 0
    if name in CLASS_SETTINGS:  # a class may move to another module, as in `restore_user_code`
        items = value if isinstance(value, list) else [value]
        return [str(item).rpartition(":")[2] for item in items]
    return json.dumps(value, sort_keys=True)  # unlike ==, this equates two NaNs


def _format_settings(names: list[str], values: dict[str, Any]) -> str:
    def format_value(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value)

    return ", ".join(f"{name}={format_value(values.get(name, 'unset'))}" for name in names)
