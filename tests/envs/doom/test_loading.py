import shutil
from pathlib import Path

import pytest
from doom_maps import SCENARIOS, make_corridor_lumps, write_cfg, write_wad
from helpers import describe_env, quick_train

import ar4e
from ar4e import Ar4eError
from ar4e.config import EnvSettings
from ar4e.envs.doom.loading import describe_doom_env

TINY_RUN = {"agents": 2, "steps": 32, "task_critic": False, "bonus": "none"}
TWO_MAPS = [*make_corridor_lumps(special=0), *make_corridor_lumps("MAP02", start_y=30)]
# These are for several players, or need a commercial or generated WAD.
EXCLUDED_PREFIXES = ("cig", "multi", "doom", "oblige")
SINGLE_PLAYER_CFGS = [
    cfg for cfg in sorted(SCENARIOS.glob("*.cfg")) if not cfg.stem.startswith(EXCLUDED_PREFIXES)
]


def test_notes_name_map_actions_limit_and_alternatives():
    write_cfg("two.cfg")
    notes = describe_doom_env(EnvSettings(env=write_wad("two.wad", TWO_MAPS))).notes
    assert notes == (
        "ViZDoom map MAP01; time limit: 525 steps; actions, each for 4 tics: "
        "none, MOVE_FORWARD, TURN_LEFT, TURN_RIGHT.",
        "Other maps, which --doom-map chooses: MAP02",
        "A bare WAD has the built-in mazes' buttons and time limit; two.cfg is not read. "
        "To use it, give it as --env.",
        "MAP01 has no exit, so there is no success rate and no early stop.",
    )


@pytest.mark.parametrize("has_cfg", [False, True], ids=["bare", "paired"])
def test_chosen_map_and_wad_are_played_after_originals_are_deleted(has_cfg, no_report):
    wad = write_wad("source/two.wad", TWO_MAPS)
    settings = {"env": write_cfg("source/a.cfg"), "doom_wad": wad} if has_cfg else {"env": wad}
    run = quick_train("run", doom_map="map02", **settings, **TINY_RUN)
    shutil.rmtree("source")
    assert ar4e.resume(run, 64, quiet=True).summary["steps"] == 64
    assert ar4e.evaluate(run, episodes=1).success_rate is not None
    stored = ar4e.Config.from_toml(run.path / "config.toml").select(EnvSettings)
    with describe_doom_env(stored, run.path).make() as env:
        assert env.reset(seed=0)[1]["position"][:2] == (32, 30)
        assert env.action_space.n == (2 if has_cfg else 4)


def test_earlier_format_retains_trained_actions_and_arguments(no_report):
    run = quick_train("run", write_cfg("a.cfg", buttons="MOVE_FORWARD TURN_RIGHT"), **TINY_RUN)
    # Formats 1 to 3 had one action for a delta button, ignored relative files, and joined an
    # empty value with the next line.
    lines = "game_args = living_reward = -1\ngame_args += -file mod.wad -fast"
    write_cfg("run/scenario.cfg", buttons="MOVE_FORWARD TURN_LEFT_RIGHT_DELTA", lines=lines)
    env = describe_doom_env(EnvSettings(env="a.cfg"), run.path).make()
    assert env._button_vectors == ([0, 0], [1, 0], [0, 1])
    assert env.scenario.game_args == "-fast"
    assert ar4e.evaluate(run, episodes=1).mean_return == 0
    assert ar4e.resume(run, 64, quiet=True).summary["steps"] == 64
    assert ar4e.evaluate(run, episodes=1).episodes == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_kwargs": {"doom_skill": 1}}, "env_kwargs={'doom_skill': 1} do not apply"),
        ({"doom_wad": "a.wad"}, "doom_wad=a.wad needs a .cfg"),
        ({"doom_map": "MAP02"}, "no map MAP02; set doom_map to one of MAP01"),
        ({"frame_stack": 42}, "frame_stack=42 should be less than image_size=42"),
    ],
)
def test_inapplicable_setting_is_refused(settings, message):
    with pytest.raises(Ar4eError, match=message):
        describe_env("sparse", **settings)


def test_doom_skill_overrides_cfg():
    settings = EnvSettings(env=str(SCENARIOS / "basic.cfg"))
    game = describe_doom_env(settings, doom_skill=2).make().scenario.configure_game()
    assert game.get_doom_skill() == 2
    with pytest.raises(Ar4eError, match="doom_skill should be from 1 to 5"):
        describe_doom_env(settings, doom_skill="1\nseed = 1")


@pytest.mark.parametrize("cfg", SINGLE_PLAYER_CFGS, ids=lambda cfg: cfg.stem)
def test_single_player_scenario_in_wheel_accepts_every_action(cfg):
    with describe_env(cfg).make() as env:
        env.reset(seed=0)
        for action in range(env.action_space.n):
            observation, *_, truncated, _ = env.step(action)
            assert observation in env.observation_space and not truncated


@pytest.mark.long
@pytest.mark.parametrize("cfg", SINGLE_PLAYER_CFGS, ids=lambda cfg: cfg.stem)
def test_single_player_scenario_in_wheel_trains(cfg, no_report, short_warm_up):
    summary = quick_train(Path("run"), cfg, agents=2, steps=4096).summary
    assert summary["steps"] == 4096 and not summary["discarded_episodes"]
