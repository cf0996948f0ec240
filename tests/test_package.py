"""What `import ar4e` shows to people and to type checkers."""

import os
import pydoc
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import SEARCH_PATH, TESTS

import ar4e


def run_python(*arguments):
    environment = os.environ | {"PYTHONPATH": SEARCH_PATH}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_dir_and_help_show_the_public_api():
    assert [name for name in dir(ar4e) if not name.startswith("_")] == sorted(ar4e.__all__)
    text = pydoc.render_doc(ar4e, renderer=pydoc.plaintext)
    assert all(f"{name}(" in text for name in ("train", "load", "run_study", "class Config"))


def test_load_and_make_bonus_import_neither_vizdoom_nor_matplotlib():
    code = f"""
import sys, ar4e
from gymnasium.spaces import Discrete
ar4e.load({str(TESTS / "fixtures/format-3")!r}).act(10)
ar4e.make_bonus("episodic", Discrete(2), Discrete(2))
print(*sys.modules)"""
    modules = set(run_python("-c", code).stdout.split())
    assert "torch" in modules and not modules & {"vizdoom", "matplotlib"}


def test_the_parser_imports_no_heavy_library():
    code = "import sys, ar4e.cli; ar4e.cli.build_parser(); print(*sys.modules)"
    modules = set(run_python("-c", code).stdout.split())
    assert "argparse" in modules and not modules & {"torch", "vizdoom", "matplotlib"}


def test_mypy_accepts_documented_settings_and_rejects_mistakes():
    Path("script.py").write_text(
        "from ar4e.config import Config\n"
        "config = Config(steps='2M', agents=8, out='runs/a', snapshots=['1k'], bonus='icm')\n"
        "count: int = config.steps + config.agents\n"
        "Config(lerning_rate=1)\n"
        "Config(discount='high')\n"
    )
    Path("mypy.ini").write_text(
        "[mypy]\n[mypy-ar4e.*]\nfollow_imports = normal\n[mypy-ar4e]\nfollow_imports = skip"
    )
    output = run_python("-m", "mypy", "script.py").stdout
    errors = [line for line in output.splitlines() if ": error:" in line]
    assert [line.split(":")[1] for line in errors] == ["4", "5"], output
    assert '"lerning_rate"' in errors[0]


@pytest.mark.parametrize("name", ["settings", "metrics", "api"])
def test_the_reference_pages_match_the_code(name, monkeypatch):
    monkeypatch.syspath_prepend(TESTS.parent / "docs/reference")
    from generate import PAGES

    path = TESTS.parent / f"docs/reference/{name}.md"
    assert path.read_text() == PAGES[name](), "run `python docs/reference/generate.py`"
