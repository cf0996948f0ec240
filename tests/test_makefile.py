import subprocess
from pathlib import Path

from helpers import TESTS

FAILING_PIP = (
    "#!/bin/sh\necho 'WARNING: Retrying'\necho 'ERROR: ResolutionImpossible' >&2\nexit 1\n"
)


def test_unreachable_cpu_index_prints_no_resolver_errors(tmp_path):
    pip = tmp_path / "venv/bin/pip"
    pip.parent.mkdir(parents=True)
    pip.write_text(FAILING_PIP)
    pip.chmod(0o755)
    target = tmp_path / "venv/.torch"
    variables = [f"VENV={target.parent}", "PYTHON=true", f"TORCH_INDEX={tmp_path.as_uri()}"]
    result = subprocess.run(
        ["make", "-C", TESTS.parent, *variables, target], capture_output=True, text=True, check=True
    )
    output = result.stdout + result.stderr
    assert "using PyPI's larger build" in output
    assert "ERROR" not in output and "WARNING" not in output
    assert "ResolutionImpossible" in Path(f"{target}.log").read_text()
    assert target.exists()
