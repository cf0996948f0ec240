import subprocess
import sys

import numpy as np
import pytest
from helpers import TESTS

import ar4e

PATH = TESTS / "fixtures/format-3"


@pytest.mark.parametrize("path", [PATH, str(PATH / "checkpoints/best.safetensors")])
def test_run_reads_a_stored_run(path):
    run = ar4e.Run(path)
    assert ar4e.Run(run).path == PATH
    assert (run.summary["steps"], run.config.env) == (7168, "Corridor-v0")
    assert run.metrics["step"].tolist() == [4096, 7168] and run.metrics["step"].dtype == np.int64
    assert run.metrics["success_rate"].tolist() == [0.94, 0.98]
    assert np.isnan(run.metrics["approx_kl"]).all()
    assert {column.shape for column in run.episodes.values()} == {(741,)}
    assert run.episodes["length"][0] == 8


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("missing", "no run or checkpoint at"),
        (".", "has no config.toml"),
        (__file__, "not in a run"),
    ],
)
def test_path_without_a_run_is_an_error(path, message):
    with pytest.raises(ar4e.Ar4eError, match=message):
        ar4e.Run(path)


def test_reading_a_run_imports_no_large_package():
    code = (
        f"import sys; from ar4e.runs.run import Run; run = Run({str(PATH)!r}); "
        "run.config, run.metrics, run.episodes; "
        "print(*{'torch', 'vizdoom', 'matplotlib', 'tensorboard', 'cv2'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
