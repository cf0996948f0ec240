"""The safetensors file of `VecCuriosity.save`."""

import json
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from torch import Tensor

from ar4e.config import Config
from ar4e.errors import Ar4eError, translate_file_errors
from ar4e.network_choice import select_network
from ar4e.networks.weights import get_weights, load_weights
from ar4e.runs.files import write_atomically
from ar4e.runs.formats import (
    EARLIER_DEFAULTS,
    FORMAT,
    migrate_arrays,
    migrate_bonus_name,
    parse_format_version,
)
from ar4e.sb3.online_bonus import OnlineBonus

# The settings that can change what the weights mean without changing their shapes, at the values
# that a file without them takes.
_HEADER_DEFAULTS = {"local_contrast": "False", "bonus_kwargs": "{}", "encoder_kwargs": "{}"}


@dataclass
class StateFile:
    """The contents of a file, with its tensors under their current names."""

    path: Path
    header: dict[str, str]
    tensors: dict[str, Tensor]

    def restore(self, online_bonus: OnlineBonus) -> None:
        """Load the tensors into `online_bonus`, or raise and leave it unchanged."""
        stored_name, name = self.header["bonus"], online_bonus.config.bonus_name
        # A class may have moved to another module, as from a script's `__main__`.
        if stored_name.rpartition(":")[2] != name.rpartition(":")[2]:
            raise Ar4eError(
                f"{self.path} was saved for another bonus: bonus={stored_name!r}, but this "
                f"VecCuriosity has bonus={name!r}"
            )
        for setting, value in _format_settings(online_bonus.config).items():
            if (stored_value := self.header[setting]) != value:
                raise Ar4eError(
                    f"{self.path} was saved with {setting}={stored_value}, but this VecCuriosity "
                    f"has {setting}={value}"
                )
        expected, stored = (
            {key: list(tensor.shape) for key, tensor in tensors.items()}
            for tensors in (_get_tensors(online_bonus), self.tensors)
        )
        for key in expected | stored:
            if stored.get(key) != expected.get(key):
                raise Ar4eError(
                    f"{self.path} was saved for other spaces or networks: {key} has the shape "
                    f"{stored.get(key)} there and {expected.get(key)} here"
                )
        load_weights(online_bonus.bonus, "bonus", self.tensors)
        online_bonus.optimizer.load_state_dict(self.tensors)
        online_bonus.discard_pending_steps()


def write_state_file(path: Path, online_bonus: OnlineBonus) -> None:
    """Write the bonus's parameters and buffers, and its optimizer's state."""
    # safetensors refuses tensors that share memory, as the views of a flat vector do.
    tensors = {k: x.cpu().contiguous().clone() for k, x in _get_tensors(online_bonus).items()}
    config = online_bonus.config
    header = {"format": str(FORMAT), "bonus": config.bonus_name} | _format_settings(config)
    header["network"] = select_network(online_bonus.bonus.spaces, config.network)
    write_atomically(path, safetensors.torch.save(tensors, header))


def read_state_file(path: Path) -> StateFile:
    """Read a file of any format up to the current one."""
    message = f"{path} is damaged, or was not saved by VecCuriosity"
    try:
        with translate_file_errors("read", path), safetensors.safe_open(path, "pt") as file:
            header = (
                _HEADER_DEFAULTS
                | {"network": EARLIER_DEFAULTS["network"]}
                | (file.metadata() or {})
            )
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise Ar4eError(message) from error
    if not {"format", "bonus"} <= header.keys():
        raise Ar4eError(message)
    version = parse_format_version(header["format"], path)
    header["bonus"] = migrate_bonus_name(header["bonus"])
    return StateFile(path, header, migrate_arrays(tensors, version))


def _get_tensors(online_bonus: OnlineBonus) -> dict[str, Tensor]:
    return get_weights(online_bonus.bonus, "bonus") | online_bonus.optimizer.state_dict()


def _format_settings(config: Config) -> dict[str, str]:
    values = {setting: getattr(config, setting) for setting in _HEADER_DEFAULTS}
    return {
        setting: json.dumps(x, sort_keys=True, default=str) if isinstance(x, dict) else str(x)
        for setting, x in values.items()
    }
