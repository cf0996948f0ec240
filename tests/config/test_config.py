from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ar4e import Ar4eError, Config
from ar4e.config import BonusSettings, parse_count

CLEAN = 'env = "very-sparse"\npreset = "poster"\nsteps = 2000000\nno_task_reward = true\n'


def read_config(data):
    Path("run.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return Config.from_toml("run.toml")


def test_the_presets_differ_as_designed():
    default, poster = Config(), Config(preset="poster")
    assert (default.env, default.steps, default.learner) == ("very-sparse", 2_000_000, "ppo")
    assert (poster.bonus, poster.steps, poster.learner) == ("ar4e", 20_000_000, "a3c")
    assert (poster.agents, poster.recurrent) == (16, True)
    assert Config(preset="poster", bonus="icm").bonus == "icm"


@pytest.mark.parametrize("text", ["20000000", "20M", "20m", "2e7", "20_000_000", "20,000,000", 2e7])
def test_steps_in_any_spelling(text):
    assert Config(steps=text).steps == 20_000_000


@given(st.integers(0, 10**12))
def test_counts_survive_formatting(count):
    assert {parse_count(f"{count:{form}}") for form in ("d", "_", ",")} == {count}
    assert parse_count(f"{count // 1000}.{count % 1000:03}k") == count


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("2000000", "2e6"),
        CLEAN.replace("2000000", '"2M"'),
        CLEAN.replace("very-sparse", "Very Sparse").replace("poster", "POSTER"),
        CLEAN.replace("very-sparse", "very_sparse"),
        CLEAN.replace("very-sparse", "extremely-sparse"),
        CLEAN.replace("no_task_reward", "No-Task-Reward"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(variant):
    assert read_config(variant) == read_config(CLEAN)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stpes": 1}, "unknown setting 'stpes'; did you mean 'steps'"),
        ({"steps": "1.5"}, "steps should be a whole number"),
        ({"steps": "1,5M"}, "steps should be a whole number"),
        ({"steps": True}, "steps should be a whole number"),
        ({"steps": 0}, "steps should be greater"),
        ({"bonus": "fun"}, "bonus should be .*'rnd'"),
        ({"agents": 10**9}, "agents should be less than or equal to 8192"),
        ({"agents": 2, "workers": 3}, "workers=3 cannot exceed agents=2"),
        ({"learning_rate": "nan"}, "learning_rate should be a finite"),
        ({"bonus": "none", "no_task_reward": True}, "nothing to learn"),
        ({"bonus_kwargs": {"bits": 3}}, "bonus_kwargs need bonus=module:Class"),
        ({"env_kwargs": ["size"]}, "env_kwargs should be KEY=VALUE"),
        ({"env_kwargs": {"size": None}}, "env_kwargs should hold only"),
        ({"encoder": "impala"}, "encoder should be a class as module:Class"),
        ({"device": "gpu"}, "device should be cpu, cuda or cuda:INDEX"),
        ({"preset": "poster", "demonstrations": "a-v0"}, "demonstrations need learner=ppo"),
        ({"env": 3}, "env should be a name"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(Ar4eError, match=message):
        Config(**settings)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"steps = 2M\n", "run.toml is not valid TOML.*line 1"),
        (CLEAN.encode("utf-16"), "run.toml is not UTF-8"),
        (b"#" * (2 << 20), "run.toml is larger than the limit"),
        (b"", "run.toml holds no settings"),
    ],
    ids=["syntax", "encoding", "size", "empty"],
)
def test_a_bad_file_is_named(data, message):
    with pytest.raises(Ar4eError, match=message):
        read_config(data)


def test_a_written_config_is_complete_and_reusable():
    config = Config(preset="poster", snapshots=["1M"], margin=3, out="elsewhere")
    assert read_config(config.to_toml()) == config.replace(out=None)
    unset_names = {"out", "init_from", "encoder", "demonstrations", "doom_map", "doom_wad"}
    unset_names |= {"success_key", "position_key"}
    assert set(Config.model_fields) - set(config.to_dict()) == unset_names


def test_paths_in_a_file_start_from_its_directory(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/run.toml").write_text('env = "map.wad"')
    assert Config.from_toml("a/run.toml").env == str(tmp_path / "a/map.wad")


def test_key_value_pairs_are_toml_or_else_strings_and_survive_a_file():
    pairs = ["size=8", "rate = 1e-3", "name=a b=c", "flag=False", "shape=[1, 2]", "id='7'"]
    expected = {"size": 8, "rate": 1e-3, "name": "a b=c", "flag": False, "shape": [1, 2], "id": "7"}
    assert read_config(Config(env_kwargs=pairs).to_toml()).env_kwargs == expected


def test_a_class_is_recorded_by_its_name():
    settings = Config(encoder=Path, wrappers=[Config]).to_dict()
    assert (settings["encoder"], settings["wrappers"]) == (
        "pathlib:Path",
        ["ar4e.config.config:Config"],
    )


def test_a_group_holds_only_its_own_settings():
    settings = Config(margin=3).select(BonusSettings)
    assert settings.margin == 3 and not hasattr(settings, "learning_rate")
