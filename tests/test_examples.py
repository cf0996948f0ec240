import subprocess
import sys

import pytest
from helpers import EXAMPLES


def run_example(name):
    return subprocess.check_output([sys.executable, EXAMPLES / name], text=True).splitlines()


def test_plain_loop_example_trains_its_bonus():
    losses = [float(line.split()[-1]) for line in run_example("plain_loop.py")]
    assert losses[-1] < losses[0]


@pytest.mark.long
def test_custom_env_example_reaches_the_dock():
    assert run_example("custom_env.py")[-1] == "docked"
