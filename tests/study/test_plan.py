"""Planning the runs of a study file, a built-in study or a dict."""

import functools

import pytest
import toy_envs
from hash_count import HashCount
from study_helpers import write_file

from ar4e import Ar4eError
from ar4e.study import BUILT_IN_STUDIES, describe_study, read_study

HASH_COUNT = 'bonus = "hash_count:HashCount"\n'


def list_directory_names(study):
    return [run.directory_name for run in study.entries]


def test_poster_study_plans_each_run_once():
    entries = read_study("poster", seeds=[0]).entries
    assert len(entries) == 7 * 3 + 1 + 3
    (pretraining,) = (entry for entry in entries if entry.variant == "pretraining")
    assert pretraining.settings["snapshots"] == [500_000, 2_000_000, 10_000_000]
    assert {entry.after for entry in entries} == {None, pretraining.directory_name}


def test_filters_retain_the_pretraining_that_a_cell_depends_on():
    study = read_study("poster", seeds=[4, 5], steps="1k", only=["icm/dense", "pretrain-100"])
    cells = {"icm/dense", "pretraining/sparse", "pretrain-100/sparse"}
    assert {(e.cell, e.seed) for e in study.entries} == {(c, s) for c in cells for s in (4, 5)}
    assert "6 runs to do, of up to 4,200 steps" in describe_study(study)


def test_spelling_and_encoding_do_not_change_the_plan():
    clean = write_file('steps = 2000000\n[grid]\nenv = ["very-sparse"]\nseed = [0, 1]\n', "a.toml")
    typed = '\ufeffSteps = "2M"\r\n[Grid]\r\nenv = ["Very Sparse", "very_sparse"]\r\nseed = [0, 1]'
    table = {"steps": 2e6, "grid": {"env": ["very-sparse"], "seed": range(2)}}
    expected = list_directory_names(read_study(clean))
    assert list_directory_names(read_study(write_file(typed))) == expected
    assert list_directory_names(read_study(table)) == expected


def test_each_variant_gets_every_grid_point():
    text = "agents = 4\n[grid]\nseed = [0, 1]\n[variants]\nplain = {}\nmany = { agents = 8 }"
    entries = read_study(write_file(text)).entries
    planned = [(entry.variant, entry.seed, entry.settings["agents"]) for entry in entries]
    assert planned == [("plain", 0, 4), ("plain", 1, 4), ("many", 0, 8), ("many", 1, 8)]


def test_built_in_study_can_be_a_table(monkeypatch):
    table = {"grid": {"env": ["dense", "sparse"], "seed": [0, 1]}, "baseline": "episodic"}
    monkeypatch.setitem(BUILT_IN_STUDIES, "two-mazes", table)
    study = read_study("Two Mazes", seeds=[7], steps=100, only="dense")
    assert (study.name, study.report_options.baseline) == ("two-mazes", "episodic")
    assert [(run.cell, run.seed, run.steps) for run in study.entries] == [
        ("episodic/dense", 7, 100)
    ]
    assert len(read_study("two-mazes").entries) == 4


def test_grid_key_of_a_kwargs_table_merges_with_the_other_keys():
    text = f"""{HASH_COUNT}bonus_kwargs = {{ decay = 0.5, grid = {{ x = 1, y = 2 }} }}
        [grid]
        bonus_kwargs.bits = [8, 16]
        [variants]
        own = {{ bonus_kwargs.grid.y = 3 }}
        plain = {{ bonus = "none" }}"""
    entries = read_study(write_file(text)).entries
    shared = {"decay": 0.5, "grid": {"x": 1, "y": 3}}
    assert {entry.variant: entry.settings["bonus_kwargs"] for entry in entries} == {
        "own, bonus_kwargs.bits=8": {"bits": 8, **shared},
        "own, bonus_kwargs.bits=16": {"bits": 16, **shared},
        "plain": {},
    }
    assert len(entries) == 3


@pytest.mark.parametrize(
    "grid",
    [
        {"env_kwargs": {"length": [3, 4]}},
        {"env_kwargs.length": [3, 4]},
        {"env_kwargs": [{"length": 3}, "length=4"]},
    ],
)
def test_grid_accepts_each_spelling_of_kwargs(grid):
    study = read_study({"env": toy_envs.Corridor, "env_kwargs": ["limit=9"], "grid": grid})
    kwargs = [run.settings["env_kwargs"] for run in study.entries]
    assert kwargs == [{"length": 3, "limit": 9}, {"length": 4, "limit": 9}]
    assert {run.env for run in study.entries} == {"toy_envs:Corridor"}


def test_class_and_its_name_plan_the_same_run():
    by_class, by_name = (read_study({"bonus": x}) for x in (HashCount, "hash_count:HashCount"))
    assert by_class == by_name


@pytest.mark.parametrize("env", [lambda: None, functools.partial(toy_envs.Corridor, 3)])
def test_factory_without_an_importable_name_is_refused(env):
    with pytest.raises(Ar4eError, match=r"env=.* cannot be imported by a run's process"):
        read_study({"env": env})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[grid]\nsed = [1]", "did you mean 'seed'"),
        ("[grid]\nseed = 1", "should be a list"),
        ("seed = 1\n[grid]\nseed = [1]", "both at the top"),
        (f"[grid]\nseed = {list(range(999))}\nagents = {list(range(1, 999))}", "the limit is"),
        ("out = 'x'", "remove out"),
        ("[grid]\nenv_kwargs.size = 3", "grid.env_kwargs.size should be a list"),
        ("[grid]\nenv_kwargs.a = [1]\n[variants.v]\nenv_kwargs.a = 2", "env_kwargs.a is set both"),
        ("env_kwargs = 3", "env_kwargs should be a table"),
        ("[grid]\nbonus_kwargs.bits = [8]", "bonus_kwargs need bonus=module:Class"),
        (f"{HASH_COUNT}[variants.v]\nbonus = 'icm'\nbonus_kwargs.a = 1", "bonus_kwargs need"),
        ("baseline = 'icm'", "baseline names 'icm', but the study has 'episodic'"),
        ("[report]\ntitel = 'x'", "did you mean 'title'"),
        ("[report]\nsize = [600, 400]", r"size=\[600, 400\] is invalid"),
        ("[report]\nscore_ranges.very-sparse = [1, 1]", "should increase"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_study_file_is_named_in_the_error(text, expected):
    with pytest.raises(Ar4eError, match=f"study.toml.*{expected}"):
        read_study(write_file(text))


def test_unknown_study_gets_a_suggestion():
    with pytest.raises(Ar4eError, match="did you mean 'poster'"):
        read_study("postr")
