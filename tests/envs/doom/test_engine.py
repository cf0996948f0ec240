import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from doom_maps import FORWARD
from helpers import describe_env

from ar4e import Ar4eError
from ar4e.envs.doom import engine
from ar4e.envs.errors import ENGINE_FAILURE_KEY


def find_engine_process(env):
    engine_id = env.unwrapped._engines[0].game.get_instance_id()
    children = (child for child in psutil.Process().children() if child.status() != "zombie")
    return next(child for child in children if engine_id in child.cmdline())


def test_working_directory_files_do_not_affect_engine():
    with describe_env("sparse").make() as env:
        expected = env.reset(seed=0)[0]
    Path("_vizdoom.cfg").write_text("render_hud = true\nscreen_resolution = RES_320X240")
    Path("doom2.wad").write_bytes(b"not a game")
    with describe_env("sparse").make() as env:
        assert np.array_equal(env.reset(seed=0)[0], expected)


def test_python_signal_handlers_are_restored():
    with describe_env("dense").make() as env:
        env.reset()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("fault", "message"), [("kill", "ViZDoom"), ("suspend", "timeout_seconds=2")]
)
def test_dead_or_hung_engine_is_replaced(fault, message, monkeypatch):
    monkeypatch.setattr(engine, "CALL_TIMEOUT_SECONDS", 2)
    with describe_env("dense").make() as env:
        env.reset(seed=0)
        getattr(find_engine_process(env), fault)()
        *_, truncated, info = env.step(FORWARD)
        assert truncated and message in info[ENGINE_FAILURE_KEY]
        env.reset()
        assert env.step(FORWARD)[2:4] == (False, False)


def test_repeated_failure_raises():
    with (
        describe_env("dense").make() as env,
        pytest.raises(Ar4eError, match="failed 3 times in a row"),
    ):
        for _ in range(3):
            env.reset()
            find_engine_process(env).kill()
            env.step(FORWARD)
