from pathlib import Path

import pytest

from ar4e import Config
from ar4e.training.summary import format_stop_message


@pytest.mark.parametrize(
    ("saved_step", "expected"),
    [
        (None, "Stopped before the first checkpoint."),
        (0, "Stopped at step 2,048, but saved only up to step 0."),
        (2048, "Stopped, and saved up to step 2,048."),
    ],
)
def test_stop_message_gives_the_saved_step(saved_step, expected):
    message = format_stop_message(Path("my run"), Config(), 2048, saved_step)
    assert message == f"{expected} Continue with: ar4e resume 'my run'"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"env": "c:/maze.wad"}, "ar4e resume ./-run"),
        (
            {
                "env": "m:E-v0",
                "bonus": "m:B",
                "encoder": "m:C",
                "learner": "m:L",
                "wrappers": ["m:V", "m:W"],
            },
            "ar4e resume ./-run --bonus m:B --encoder m:C --learner m:L --wrappers m:V m:W "
            "--env m:E-v0",
        ),
        ({"env": lambda: None, "bonus": "m:B"}, "ar4e.resume('-run', bonus='m:B', env=...)"),
        (
            {"bonus": "__main__:B", "wrappers": ["m:V", "m:f.<locals>.W"]},
            "ar4e.resume('-run', bonus=B, wrappers=['m:V', W])",
        ),
    ],
)
def test_stop_message_names_all_user_code(settings, expected):
    message = format_stop_message(Path("-run"), Config(**settings), 1, 1)
    assert message.endswith(f"Continue with: {expected}")
