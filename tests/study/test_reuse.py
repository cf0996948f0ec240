"""Finished runs are found again, in studies of every format."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import TESTS, read_csv_rows
from study_helpers import disable_figures, list_run_directories, write_file, write_result

from ar4e import Ar4eError, Config
from ar4e.runs.studies import Study
from ar4e.study import describe_study, read_study, run_study
from ar4e.study.reuse import assign_directories, merge_manifests

# Made by the releases that wrote each format, without their checkpoints and pages.
FINISHED_STUDIES = TESTS / "fixtures/finished-studies"


def store_results(table, **filters):
    study = assign_directories(read_study(table, **filters), Path("out"))
    for run in study.entries:
        write_result(run, "out")
    merge_manifests(Study.read(Path("out")), study).write(Path("out"))


def count_pending_runs(source):
    return int(describe_study(read_study(source, out="out"), "out").splitlines()[-1].split()[0])


def copy_finished_study(version):
    shutil.copytree(FINISHED_STUDIES / f"format-{version}", "out")
    shutil.copy(FINISHED_STUDIES / "corridor.py", ".")
    os.utime("corridor.py", (0, 0))  # a checkout does not preserve modification times
    defaults = "settle = false\n" if version == 1 else ""
    return write_file(defaults + (FINISHED_STUDIES / "study.toml").read_text())


def test_renamed_variant_and_grown_grid_reuse_finished_runs():
    store_results({"grid": {"learning_rate": [0.001]}})
    assert count_pending_runs({"grid": {"learning_rate": [0.001, 0.002]}}) == 1
    assert count_pending_runs({"variants": {"renamed": {"learning_rate": 1e-3}}}) == 0


def test_variants_with_equal_settings_share_one_run(monkeypatch):
    disable_figures(monkeypatch)
    table = {"variants": {"recipe": {}, "same": {"bonus": "episodic"}}}
    assert count_pending_runs(table) == 1
    store_results(table)
    run_study(table, "out", quiet=True)
    assert len(list_run_directories()) == 1
    rows = read_csv_rows("out/tables/cells.csv")
    assert [(row["variant"], row["seeds"]) for row in rows] == [("recipe", "1"), ("same", "1")]


def test_edited_code_needs_new_runs_and_restored_code_does_not():
    table = {"grid": {"env": ["own:Maze-v0", "sparse"]}}
    write_file("REWARD = 1", "own.py")
    store_results(table)
    write_file("REWARD = 2", "own.py")
    assert count_pending_runs(table) == 1
    store_results(table)
    write_file("REWARD = 1", "own.py")
    assert count_pending_runs(table) == 0
    assert len(list_run_directories()) == 3


def test_narrowed_commands_add_up_unless_the_code_changes():
    table = {"env": "own:Maze-v0"}
    write_file("REWARD = 1", "own.py")
    store_results(table, seeds=[1])
    store_results(table, seeds=[2])
    assert [run.seed for run in Study.read(Path("out")).entries] == [1, 2]
    write_file("REWARD = 2", "own.py")
    store_results(table, seeds=[3])
    assert [run.seed for run in Study.read(Path("out")).entries] == [3]


def test_format_1_opens_with_the_settings_that_it_ran():
    (entry,) = Study.read(TESTS / "fixtures/study-format-1").entries
    config = Config(**entry.settings)
    assert (config.preset, config.rollout) == ("poster", 20)
    assert not config.local_contrast and not config.centre_policy


def test_format_2_continues_in_the_same_directories():
    directory = TESTS / "fixtures/study-format-2"
    assert Study.read(directory) == read_study(directory / "mine.toml", out=directory)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_finished_study_of_an_earlier_format_repeats_no_run(version, capsys, monkeypatch):
    disable_figures(monkeypatch)
    study_file = copy_finished_study(version)
    directories = list_run_directories()
    run_study(study_file, "out")
    assert "0 of 2 runs to do" in capsys.readouterr().out
    assert list_run_directories() == directories
    assert [row["status"] for row in read_csv_rows("out/tables/runs.csv")] == ["finished"] * 2

    # From now on the contents identify the code, and its modification time does not.
    Path("corridor.py").touch()
    assert count_pending_runs(study_file) == 0
    write_file("# another task", "corridor.py")
    os.utime("corridor.py", (0, 0))
    assert count_pending_runs(study_file) == 1


def test_earlier_study_keeps_its_defaults_unless_they_are_set():
    copy_finished_study(3)
    table = {"variants": {"unset": {}, "set": {"network": "auto"}}}
    for _ in range(2):  # the second time, the manifest has the current format
        plan = read_study(table, out="out")
        assert [run.settings["network"] for run in plan.entries] == ["small", "auto"]
        plan.write(Path("out"))
    assert read_study(table, out="new").entries[0].settings["network"] == "auto"


def test_earlier_run_is_not_reused_if_its_code_is_newer():
    study_file = copy_finished_study(3)
    os.utime("corridor.py", (2**32, 2**32))
    assert count_pending_runs(study_file) == 1


@pytest.mark.parametrize("edit", [("steps = 8", "steps = 0"), ('"muon"', '"adam"')])
def test_earlier_run_that_varied_a_removed_setting_is_not_reused(edit):
    study_file = copy_finished_study(3)
    (path,) = Path("out/runs").glob("*corridor*/config.toml")
    path.write_text(path.read_text().replace(*edit))
    assert count_pending_runs(study_file) == 1


def test_format_1_run_is_not_reused_for_the_current_defaults():
    copy_finished_study(1)
    assert count_pending_runs(shutil.copy(FINISHED_STUDIES / "study.toml", ".")) == 2


@pytest.mark.parametrize("changes", [{"adopted_runs": {"0123456789": "../x"}}, {"entries": 3}])
def test_damaged_manifest_gives_one_line(changes):
    manifest = {"format": 4, "name": "a", "digest": "b", "entries": []}
    write_file(json.dumps(manifest | changes), "out/study.json")
    with pytest.raises(Ar4eError, match=r"\A[^\n]*study.json is damaged[^\n]*\Z"):
        run_study({"seed": 0}, "out")
