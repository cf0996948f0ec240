import os
import shutil
import zipfile
from pathlib import Path

import pytest
from doom_maps import SCENARIOS, make_corridor_lumps, write_cfg, write_wad
from helpers import quick_train

import ar4e
from ar4e import Ar4eError
from ar4e.config import EnvSettings
from ar4e.envs.doom import allow_list
from ar4e.envs.doom.cfg import read_entries
from ar4e.envs.doom.loading import describe_doom_env
from ar4e.envs.doom.scenario import FORMAT_MARKER

REFUSAL = "may set only gameplay"
ALIAS_LUMP = ("KEYCONF", b'Alias viz_override_player "echo hello"')


def describe_stored_cfg(lines, marker=FORMAT_MARKER):
    path = Path(write_cfg("run/scenario.cfg", lines=lines))
    path.write_text(marker + path.read_text())
    return describe_doom_env(EnvSettings(env="original.cfg"), Path("run"))


@pytest.mark.parametrize("marker", [FORMAT_MARKER, ""], ids=["format-4", "format-3"])
@pytest.mark.parametrize(
    "lines",
    [
        "game_args += +logfile notes.txt",
        "GAME_ARGS = +LogFile notes.txt",
        "GameArgs+=+logfile notes",
        "game args\t=\t+logfile\tnotes",
        'game_args = "+logfile notes.txt"',
        'game_args = +"logfile" notes',
        "game_args = { +logfile\nnotes }",
        "game_args = +sv_cheats 1;logfile notes",
        "game_args = +sv_cheats 1 ; logfile notes",
        "game_args = +sv_cheats 1\rgame_args += +logfile notes",
        "game_args = +sv_cheats\ngame_args += 1;logfile",
        "game_args = +name $x",
        "game_args = +set save_dir notes",
        "game_args = +viz_log notes",
        "game_args = +viz_instance_id other",
        "game_args = +exec script.cfg",
        "game_args = @arguments.txt",
        "game_args = -fast @arguments.txt",
        "game_args = -config notes.txt",
        "game_args = -record notes",
        "game_args = -savedir notes",
        "game_args = -host 2",
        "game_args = -host 1 -port 5029",
        "game_args = -iwad map.wad",
        "game_args = -file ../other.wad",
        "game_args = -file script.cfg",
        "doom_config_path = notes.txt",
        "ViZDoomPath = program",
        "doom_scenario_path = ../other.wad",
        "doom_scenario_path = '..\\other.wad'",
        f"doom_scenario_path = {SCENARIOS / 'basic.wad'}",
    ],
    ids=lambda lines: lines[:40],
)
def test_non_gameplay_setting_is_refused(lines, marker):
    with pytest.raises(Ar4eError, match=REFUSAL):
        describe_stored_cfg(lines, marker)


def test_gameplay_arguments_are_accepted():
    arguments = "-host 1 -nomonsters +timelimit 10.0 +SV_FORCERESPAWN 1 +name AI +set sv_gravity 9"
    assert describe_stored_cfg(f"game_args += {arguments}").make().scenario.game_args == arguments


def test_every_cfg_in_wheel_is_accepted():
    paths = sorted(SCENARIOS.glob("*.cfg"))
    for path in paths:
        allow_list.check_entries(list(read_entries(path)), path)
    assert len(paths) > 20


@pytest.mark.parametrize("lump", [ALIAS_LUMP, ("gameinfo", b'LOAD = "other.wad"')])
@pytest.mark.parametrize(
    "line", ["doom_scenario_path = a.wad", "doom_game_path = a.wad", "game_args = -file a.wad", ""]
)
def test_wad_with_console_commands_is_refused(line, lump):
    write_wad("run/a.wad" if line else "run/scenario.wad", [*make_corridor_lumps(), lump])
    with pytest.raises(Ar4eError, match=f"{REFUSAL}.*{lump[0].upper()} lump"):
        if line:
            describe_stored_cfg(line)
        else:
            describe_doom_env(EnvSettings(env="original.wad"), Path("run"))


@pytest.mark.parametrize("member", ["KeyConf.txt", "filter/doom/gameinfo", "inner.WAD"])
def test_zip_with_unchecked_member_is_refused(member):
    Path("run").mkdir()
    with zipfile.ZipFile("run/a.pk3", "w") as archive:
        archive.writestr(member, "")
    with pytest.raises(Ar4eError, match=REFUSAL):
        describe_stored_cfg("game_args = -file a.pk3")


def test_symlink_out_of_run_directory_is_refused():
    Path("run").mkdir()
    Path("run/a.wad").symlink_to(SCENARIOS / "basic.wad")
    with pytest.raises(Ar4eError, match="outside its directory"):
        describe_stored_cfg("doom_scenario_path = a.wad")


@pytest.mark.parametrize("key", ["doom_scenario_path", "doom_game_path"])
def test_named_pipe_is_refused(key):
    Path("run").mkdir()
    os.mkfifo("run/a.wad")
    with pytest.raises(Ar4eError, match="not a regular file"):
        describe_stored_cfg(f"{key} = a.wad")


def test_stored_path_without_copy_is_untrusted():
    cfg = Path(write_cfg("elsewhere/a.cfg", lines="game_args += +logfile notes.txt")).absolute()
    settings = EnvSettings(env=str(cfg))
    assert describe_doom_env(settings).make().scenario.game_args == "+logfile notes.txt"
    with pytest.raises(Ar4eError, match=REFUSAL):
        describe_doom_env(settings, Path("run"))


def test_evaluate_and_resume_refuse_edited_cfg(no_report):
    cfg = write_cfg("a.cfg")
    run = quick_train("run", cfg, agents=2, steps=32, task_critic=False, bonus="none")
    notes = Path("notes.txt").absolute()
    notes.write_text("unchanged")
    with (run.path / "scenario.cfg").open("a") as file:
        file.write(f"game_args += +logfile {notes}\n")
    with pytest.raises(Ar4eError, match=REFUSAL):
        ar4e.evaluate(run, episodes=1)
    with pytest.raises(Ar4eError, match=REFUSAL):
        ar4e.resume(run, 64, quiet=True)
    assert ar4e.evaluate(run, cfg, episodes=1).episodes == 1
    assert notes.read_text() == "unchanged"


def test_stored_cfg_may_name_installed_game():
    shutil.copy(SCENARIOS.parent / "freedoom2.wad", "my game.wad")
    with describe_stored_cfg(f"doom_game_path = {Path('my game.wad').absolute()}").make() as env:
        assert env.reset(seed=0)[0].any()
