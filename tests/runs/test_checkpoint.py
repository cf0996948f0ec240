import shutil
from pathlib import Path

import pytest
import torch
from helpers import TESTS

import ar4e
from ar4e.runs.checkpoint import read_checkpoint


@pytest.mark.parametrize("damage", ["truncated", "flipped", "pickle", "newer", "missing"])
def test_invalid_checkpoint_is_reported_with_the_valid_ones(damage, monkeypatch):
    run = Path(shutil.copytree(TESTS / "fixtures/format-3", "run"))
    path = run / "checkpoints/latest.safetensors"
    data = path.read_bytes()
    if damage == "newer":
        checkpoint = read_checkpoint(path)
        with monkeypatch.context() as patch:
            patch.setattr("ar4e.runs.checkpoint.FORMAT", 99)
            path.write_bytes(checkpoint.to_bytes())
    elif damage == "pickle":
        torch.save({"a": 1}, path)
    elif damage == "missing":
        path.unlink()
    else:
        path.write_bytes(data[:-9] if damage == "truncated" else data[:-1] + bytes([data[-1] ^ 1]))
    cause = {"newer": "has format 99", "missing": "No such file"}.get(damage, "is damaged")
    for function in (ar4e.evaluate, ar4e.resume):
        with pytest.raises(ar4e.Ar4eError, match=rf"(?s)latest.safetensors.*{cause}.*best\."):
            function(run)
