import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import SEARCH_PATH, TESTS, quick_train, read_csv_rows
from toy_envs import Corridor

import ar4e
from ar4e import Ar4eError, Config
from ar4e.config.settings import FIELDS
from ar4e.envs.doom.maze import read_stock_wad
from ar4e.errors import UntrustedCodeError
from ar4e.runs.run_directory import lock_directory
from ar4e.training.resuming import EDITABLE_SETTINGS, RESCALABLE_SETTINGS, check_config_edits

pytestmark = pytest.mark.usefixtures("no_report", "short_warm_up")
MINIMAL = {"bonus": "none", "task_critic": False, "steps": 64}


@pytest.fixture
def stored_run():
    return ar4e.Run(shutil.copytree(TESTS / "fixtures/format-3", "run"))


def read_files(directory):
    return {p: p.read_bytes() for p in directory.rglob("*") if p.is_file() and p.name != ".lock"}


def test_resume_takes_a_new_total_and_drops_rows_after_its_checkpoint():
    run = quick_train("run", **MINIMAL | {"steps": 256})
    log_path = run.path / "episodes.csv"
    original = log_path.read_text()
    log_path.write_text(original + "999999,1,0,1,5,1,,,\n99")
    assert ar4e.resume(run, "1.024k", quiet=True).summary["steps"] == 1024
    assert log_path.read_text().startswith(original)
    steps = [int(row["step"]) for row in read_csv_rows(log_path)]
    assert steps == sorted(steps) and 256 < steps[-1] <= 1024
    assert Config.from_toml(run.path / "config.toml").steps == 1024
    with pytest.raises(Ar4eError, match="has done 1,024 already"):
        ar4e.resume(run, 512)


@pytest.mark.parametrize(
    ("edit", "edited", "trained"),
    [
        ({"workers": 4}, "workers=4", "workers=2"),
        ({"local_contrast": True}, "local_contrast=true", "local_contrast=false"),
        ({"centre_policy": True}, "centre_policy=true", "centre_policy=false"),
        ({"bonus_scale": 0}, "bonus_scale=0.0", "bonus_scale=0.05"),
        ({"explorer_share": 0}, "explorer_share=0.0", "explorer_share=0.5"),
        ({"task_critic": False}, "task_critic=false", "task_critic=true"),
        ({"no_task_reward": True}, "no_task_reward=true", "no_task_reward=false"),
        ({"encoder": "m:C"}, "encoder=m:C", "encoder=unset"),
        ({"env": "dense"}, "env=dense", "env=very-sparse"),
        ({"env_kwargs": {"a": 1}}, 'env_kwargs={"a": 1}', "env_kwargs={}"),
        ({"wrappers": ["m:W"]}, 'wrappers=["m:W"]', "wrappers=[]"),
        ({"frame_stack": 2}, "frame_stack=2", "frame_stack=auto"),
    ],
)
def test_edit_of_the_networks_or_the_env_is_refused(edit, edited, trained):
    config = Config(workers=2, bonus_scale=0.05, explorer_share=0.5)
    with pytest.raises(Ar4eError) as raised:
        check_config_edits(config.replace(**edit), config)
    expected = f"cannot resume: {edited} in config.toml, but the checkpoint has {trained}"
    assert str(raised.value) == expected


def test_allow_lists_name_real_settings():
    assert FIELDS.keys() >= EDITABLE_SETTINGS | RESCALABLE_SETTINGS


def test_hyperparameters_may_be_edited():
    run = quick_train("run", steps=64)
    edits = {"learning_rate": 1e-5, "bonus_scale": 0.5, "agents": 3, "rollout": 8, "settle": False}
    (run.path / "config.toml").write_text(run.config.replace(**edits).to_toml())
    run = ar4e.resume(run, 65, quiet=True)
    assert run.summary["steps"] == 88
    assert run.metrics["learning_rate"][-1] == pytest.approx(1e-5)


def test_refused_resume_changes_no_file(stored_run):
    config_path = stored_run.path / "config.toml"
    config_path.write_text(config_path.read_text().replace("recurrent = false", "recurrent = true"))
    files = read_files(stored_run.path)
    with pytest.raises(Ar4eError, match="cannot resume: recurrent=true"):
        ar4e.resume(stored_run, "1M")
    assert read_files(stored_run.path) == files


@pytest.mark.parametrize("env", ["SlowCorridor-v0", "toy_envs:SlowCorridor-v0", Corridor, "a.wad"])
def test_another_env_is_refused(stored_run, env):
    with pytest.raises(Ar4eError, match="but the run was trained with env=Corridor-v0"):
        ar4e.resume(stored_run, "1M", env)


@pytest.mark.parametrize("env", ["Corridor-v0", "Corridor", "toy_envs:Corridor-v0"])
def test_same_env_may_be_named_again(stored_run, env):
    assert ar4e.resume(stored_run, env=env, quiet=True).summary == stored_run.summary


def test_env_named_with_its_module_keeps_its_version_and_kwargs():
    run = quick_train("run", "Corridor", env_kwargs={"limit": 2}, **MINIMAL)
    assert run.config.env == "Corridor-v0"
    run = ar4e.resume(run, 128, "toy_envs:Corridor-v0", quiet=True)
    assert run.episodes["step"][-1] == 128 and set(run.episodes["length"]) == {2}


def test_factory_run_needs_a_factory():
    run = quick_train("run", Corridor, **MINIMAL)
    with pytest.raises(Ar4eError, match="trained with env=<a Python function>"):
        ar4e.resume(run, 128, "Corridor-v0")
    assert ar4e.resume(run, 128, partial(Corridor), quiet=True).summary["steps"] == 128
    assert ar4e.resume(run, 192, "toy_envs:Corridor", quiet=True).summary["steps"] == 192


def test_run_on_the_users_map_can_be_moved_without_it():
    Path("ma carte.wad").write_bytes(read_stock_wad())
    run = quick_train("un été", "ma carte.wad", agents=1, **MINIMAL | {"steps": 16})
    Path("ma carte.wad").rename("copy.wad")
    moved = run.path.rename("ailleurs 迷路")
    assert ar4e.resume(moved, 32, quiet=True).summary["steps"] == 32
    assert ar4e.evaluate(moved, episodes=1).episodes == 1
    for env in ("ma carte.wad", "copy.wad"):
        assert ar4e.resume(moved, env=env, quiet=True).summary["steps"] == 32
    Path("other.wad").write_bytes(read_stock_wad() + b"\0")
    with pytest.raises(Ar4eError, match=r"cannot resume: env=other\.wad"):
        ar4e.resume(moved, 64, "other.wad")


def test_run_directory_cannot_choose_a_module_to_import(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("theirs.py").write_text(
        "import gymnasium\ngymnasium.register('Theirs-v0', 'toy_envs:Corridor')"
    )
    run = quick_train("run", "theirs:Theirs-v0", **MINIMAL)
    assert ar4e.evaluate(run, episodes=1).episodes == 1  # it is registered already
    del sys.modules["theirs"], gym.registry["Theirs-v0"]
    monkeypatch.setattr("ar4e.user_code._trusted_env_names", set())  # as in a new process
    for function in (ar4e.evaluate, partial(ar4e.resume, steps=512)):
        with pytest.raises(UntrustedCodeError, match="env='theirs:Theirs-v0'"):
            function(run)
    ar4e.load(run)
    assert "theirs" not in sys.modules
    assert ar4e.resume(run, 128, "theirs:Theirs-v0", quiet=True).summary["steps"] == 128
    assert ar4e.evaluate(run, "theirs:Theirs-v0", episodes=1).episodes == 1


def test_run_directory_cannot_choose_where_checkpoints_are_written(stored_run):
    (stored_run.path / "checkpoints").rename("elsewhere")
    (stored_run.path / "checkpoints").symlink_to("../elsewhere")
    with pytest.raises(Ar4eError, match="checkpoints is a link"):
        ar4e.resume(stored_run, "1M")


def test_two_commands_cannot_share_a_run(stored_run):
    with (
        lock_directory(stored_run.path),
        pytest.raises(Ar4eError, match="another ar4e command is using run"),
    ):
        ar4e.resume(stored_run, "1M")


def test_user_classes_must_be_named_again(monkeypatch):
    code = {"bonus": "hash_count:HashCount", "learner": "dqn:DQN"}
    run = quick_train("run", "CartPole-v1", steps=64, **code)
    monkeypatch.setattr("ar4e.user_code._trusted_objects", {})  # as in a new process
    with pytest.raises(UntrustedCodeError) as raised:
        ar4e.resume(run, 128)
    assert raised.value.settings == code
    assert ar4e.resume(run, 128, quiet=True, **code).summary["steps"] == 128


SCRIPT = """
import sys
import torch
import ar4e, dqn, hash_count

class MyBonus(hash_count.HashCount):
    pass

class MyLearner(dqn.DQN):
    pass

class MyEncoder(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 8)

code = {"bonus": MyBonus, "encoder": MyEncoder, "learner": MyLearner}
if sys.argv[1] == "train":
    settings = {"agents": 2, "workers": 2, "rollout": 16, "steps": 64, "eval_episodes": 2}
    ar4e.train(ar4e.Config(env="CartPole-v1", out="run", **settings, **code))
else:
    ar4e.resume("run", 128, **code)
"""


@pytest.mark.long
def test_classes_in_a_scripts_main_module_resume_with_workers(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", SEARCH_PATH)
    Path("script.py").write_text(SCRIPT)
    for command in ("train", "resume"):
        subprocess.run([sys.executable, "script.py", command], check=True, timeout=600)
    run = ar4e.Run("run")
    assert (run.summary["steps"], run.config.bonus) == (128, "__main__:MyBonus")
