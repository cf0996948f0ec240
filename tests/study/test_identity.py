"""What does and does not make a planned run another run."""

import os
import shutil
from pathlib import Path

import pytest
import vizdoom
from study_helpers import write_file

from ar4e import Ar4eError, Config
from ar4e.study import read_study
from ar4e.study.identity import clear_digest_cache
from ar4e.study.runner import _check_inputs
from ar4e.study.sources import find_source_files

SCENARIOS = Path(vizdoom.scenarios_path)


def get_identity(**settings):
    (run,) = read_study(settings).entries
    return run.directory_name[-10:]


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("env", "own:Maze-v0"),
        ("env", "own:Maze"),
        ("bonus", "own:Bonus"),
        ("encoder", "own:Encoder"),
        ("learner", "own:Learner"),
        ("wrappers", ["gymnasium.wrappers:FlattenObservation", "own:Wrapper"]),
    ],
)
def test_identity_covers_source_but_not_line_endings_or_unrelated_files(setting, value):
    write_file("import own_physics\nraise SystemExit('planning must not run this')\n", "own.py")
    write_file("GRAVITY = 1\n", "own_physics.py")
    original = get_identity(**{setting: value})
    write_file("print(1)\n", "unrelated.py")
    Path("own_physics.py").write_bytes(b"GRAVITY = 1\r\n")
    assert get_identity(**{setting: value}) == original
    write_file("GRAVITY = 2\n", "own_physics.py")
    assert get_identity(**{setting: value}) != original


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import numpy, json, ar4e, gymnasium, missing", set()),
        ("def step():\n    from tools import speed", {"tools"}),
        ("from . import level_1", {"own.level_1"}),
        ("from .level_1 import *", {"own.level_1"}),
        ("from ... import tools", set()),
        ("from space.inner import leaf", {"space.inner.leaf"}),
        ("register('A-v0', entry_point='tools:Maze')", {"tools"}),
        ("register('A-v0', f'{__package__}.level_2:Maze')", {"own.level_2"}),
        ("register('A-v0', f'own.level_{n}:Maze')", {"own.level_1", "own.level_2"}),
        ("register('A-v0', 'tools:' + name)", {"tools"}),
        ("importlib.import_module('tools')", {"tools"}),
        ("import_module(name); print('tools: ready', f'{a}:{b}', 'tools')", set()),
        ("if __name__ == '__main__':\n    import tools", set()),
        ("import tools(", set()),
    ],
)
def test_source_files_follow_imports_and_entry_points(source, expected):
    for name in ("own/__init__", "own/level_1", "own/level_2", "tools", "space/inner/leaf"):
        write_file("", f"{name}.py")
    write_file(source, "own/maze.py")
    assert set(find_source_files({"own.maze"})) == {"own", "own.maze", *expected}


def test_installed_package_counts_only_if_a_setting_names_it(monkeypatch):
    write_file("from installed import physics\nimport library", "site-packages/installed/maze.py")
    write_file("", "site-packages/installed/physics.py")
    write_file("", "site-packages/library.py")
    monkeypatch.syspath_prepend("site-packages")
    assert set(find_source_files({"installed.maze"})) == {"installed.maze", "installed.physics"}


def test_id_with_and_without_its_version_is_one_run():
    assert get_identity(env="CartPole") == get_identity(env="CartPole-v1")


def test_identity_covers_contents_of_doom_wad_but_not_its_path():
    env = SCENARIOS / "my_way_home.cfg"
    shutil.copy(SCENARIOS / "my_way_home.wad", "a.wad")
    original = get_identity(env=env, doom_wad="a.wad")
    Path("a.wad").rename("b.wad")
    assert get_identity(env=env, doom_wad="b.wad") == original
    shutil.copy(SCENARIOS / "basic.wad", "b.wad")
    assert get_identity(env=env, doom_wad="b.wad") != original


def test_identity_covers_contents_of_demonstrations_by_id_or_path(monkeypatch):
    monkeypatch.setitem(os.environ, "MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
    path = write_file("one", "datasets/expert-v0/data/main_data.hdf5")
    original = get_identity(demonstrations="expert-v0")
    assert get_identity(demonstrations="datasets/./expert-v0") == original
    write_file("two", path)
    assert get_identity(demonstrations="expert-v0") != original
    with pytest.raises(Ar4eError, match="demonstrations=absent-v0: there is no Minari dataset"):
        get_identity(demonstrations="absent-v0")


def test_run_is_refused_if_its_source_changed_after_planning():
    write_file("REWARD = 1", "own.py")
    (run,) = read_study({"env": "own:Maze"}).entries
    _check_inputs(Config(**run.settings), run.input_digests)
    write_file("REWARD = 2", "own.py")
    clear_digest_cache()
    with pytest.raises(Ar4eError, match="the source code changed after the study started"):
        _check_inputs(Config(**run.settings), run.input_digests)
