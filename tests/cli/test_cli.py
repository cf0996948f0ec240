import json
import re
import shlex
from pathlib import Path

import pytest
from helpers import quick_train, run_cli

from ar4e.cli import main
from ar4e.cli.parser import COMMON_SETTINGS, build_parser, format_flag
from ar4e.config import FIELDS, Config


def run_failing_command(capsys, *arguments):
    with pytest.raises(SystemExit) as error:
        main(arguments)
    output = capsys.readouterr()
    assert error.value.code and not output.out and len(output.err.splitlines()) <= 2
    assert not list(Path().iterdir())
    return output.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--agents", "0"], "agents should be"),
        (["train", "--stpes=1"], "did you mean '--steps'"),
        (["eval", "run", "--video", "a.mp4", "--record", "a-v0"], "cannot be combined"),
    ],
)
def test_a_bad_flag_gives_a_short_error_on_standard_error(arguments, message, capsys):
    assert message in run_failing_command(capsys, *arguments)


@pytest.mark.parametrize("flag", ["--wandb", "--gamma", "--gpu"])
def test_a_distant_flag_gets_no_suggestion(flag, capsys):
    assert "did you mean" not in run_failing_command(capsys, "train", flag)


def test_train_help_starts_with_examples_and_the_common_settings():
    text = build_parser()[1]["train"].format_help()
    flags = re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)
    assert text.index("examples:") < text.index("Common settings:") < text.index("Run:")
    assert flags[1:11] == list(map(format_flag, COMMON_SETTINGS))
    assert sorted(flags[1:]) == sorted(map(format_flag, FIELDS))
    assert all(re.fullmatch(r"[A-Z].*\.", field.description) for field in FIELDS.values())


def test_repeated_list_flags_accumulate():
    arguments = shlex.split("train --env-kwargs a=1 b=x --env-kwargs c=true --snapshots 1k 2k")
    settings = vars(build_parser()[0].parse_args(arguments))
    del settings["command"]
    config = Config(**settings)
    assert (config.env_kwargs, config.snapshots) == ({"a": 1, "b": "x", "c": True}, (1000, 2000))


def test_an_environments_prints_do_not_corrupt_json(no_report, short_warm_up):
    Path("noisy.py").write_text(
        "import os, toy_envs\nprint('import')\n"
        "class Noisy(toy_envs.Corridor):\n"
        "    def step(self, action):\n"
        "        print('python'), os.write(1, b'native')\n"
        "        return super().step(action)\n"
    )
    quick_train("run", steps=64)
    result = run_cli("eval", "run", "--env", "noisy:Noisy", "--episodes", 2, "--json")
    assert json.loads(result.stdout)["episodes"] == 2 and "native" in result.stderr
