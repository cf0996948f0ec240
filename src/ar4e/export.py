"""A policy as one ONNX file, from the environment's observations to its actions."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import torch
from torch import Tensor, nn

from ar4e.agent import restore_policy
from ar4e.config import Config, is_scenario_file
from ar4e.errors import Ar4eError, require_extra
from ar4e.networks.actor_critic import ActorCritic
from ar4e.preprocessing import preprocess_observations
from ar4e.runs.files import read_json, write_atomically
from ar4e.runs.run_directory import open_checkpoint
from ar4e.spaces import SpaceSpec
from ar4e.user_code import POLICY_SETTINGS, UserCode, restore_user_code

if TYPE_CHECKING:
    from onnx_ir import Model

OPSET_VERSION = 20
ACTION_TYPES = {"choices": "discrete", "controls": "continuous"}


def export_onnx(
    run: str | PathLike[str], out: str | PathLike[str], **code: Unpack[UserCode]
) -> Path:
    """Write a policy and its preprocessing as an ONNX file.

    The inputs are `observation`, or `observation.KEY` for each field of a `Dict` or `Tuple`, and
    `state` for an LSTM. The outputs are `logits`, the most likely `action`, and `next_state` for an
    LSTM. Each has a batch axis first. The file's metadata has `opset`, `observation_space`,
    `action_space` and `environment`, each as JSON.

    Args:
        run: A run directory, for its latest checkpoint, or the path of one checkpoint.
        out: The file to write, ending in `.onnx`.
        **code: The run's `encoder` and `learner`, if they are your own classes.

    Returns:
        The path of the file.
    """
    output_path = Path(out).expanduser()
    if output_path.suffix.lower() != ".onnx":
        raise Ar4eError(f"out should end in .onnx (got {output_path})")
    run_directory, checkpoint = open_checkpoint(Path(run))
    checkpoint.config = restore_user_code(checkpoint.config, POLICY_SETTINGS, code=code)
    with require_extra("onnx"):
        import onnxscript  # noqa: F401
        from onnx_ir import to_proto
        from onnx_ir.passes.common import ClearMetadataAndDocStringPass
    model = _convert_policy(restore_policy(checkpoint))
    ClearMetadataAndDocStringPass()(model)  # the exporter's stack traces contain local paths
    notes = (read_json(run_directory.metadata_path) or {}).get("notes", [])
    metadata = {
        "opset": model.opset_imports[""],
        **_describe_spaces(checkpoint.spaces),
        "environment": _describe_environment(checkpoint.config) | {"notes": notes},
    }
    model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    write_atomically(output_path, to_proto(model).SerializeToString())
    return output_path


class _InferenceGraph(nn.Module):
    def __init__(self, policy: ActorCritic) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        policy = self.policy
        observations = preprocess_observations(policy.spaces, inputs[: len(policy.spaces.fields)])
        state = inputs[-1] if policy.lstm else policy.initial_state(inputs[0].shape[0])
        hidden, state = policy.step(observations, state)
        logits = policy.compute_logits(hidden)
        outputs = logits, policy.distribution.to_env(policy.distribution.mode(logits))
        return (*outputs, state) if policy.lstm else outputs


def _convert_policy(policy: ActorCritic) -> Model:
    batch_size = 2  # the exporter would treat a size of 1 as a constant
    examples = {
        field.input_name: torch.from_numpy(field.make_example(batch_size))
        for field in policy.spaces.fields
    }
    output_names = ["logits", "action"]
    if policy.lstm:
        examples["state"] = policy.initial_state(batch_size)
        output_names.append("next_state")
    try:
        with _silence_exporter():
            program = torch.onnx.export(
                _InferenceGraph(policy).eval(),
                (list(examples.values()),),
                input_names=list(examples),
                output_names=output_names,
                dynamic_shapes=([{0: "batch"}] * len(examples),),
                opset_version=OPSET_VERSION,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Ar4eError(f"PyTorch cannot export the policy's network to ONNX: {cause}") from error
    assert program is not None
    if any(value.shape and isinstance(value.shape[0], int) for value in program.model.graph.inputs):
        raise Ar4eError(
            "the policy's network fixes the batch size when it is exported; in your encoder or "
            "actor, use x.shape[0] instead of len(x), and do not loop over the batch"
        )
    return program.model


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Drop the exporter's warnings, logs and graph dumps, which concern its internals."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous_level)


def _describe_spaces(spaces: SpaceSpec) -> dict[str, Any]:
    actions = spaces.actions.model_dump(exclude={"kind"})
    return {
        "observation_space": {
            field.input_name: field.model_dump(exclude_defaults=True) for field in spaces.fields
        },
        "action_space": {"type": ACTION_TYPES[spaces.actions.kind], **actions},
    }


def _describe_environment(config: Config) -> dict[str, Any]:
    settings, name = config.to_dict(), config.env_name
    return {
        "id": Path(name).name if is_scenario_file(name) else name,
        "kwargs": settings["env_kwargs"],
        "wrappers": settings["wrappers"],
        "frame_stack": config.frame_stack,
        "image_size": config.image_size,
    }
