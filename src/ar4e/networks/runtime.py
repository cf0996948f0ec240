"""The precision and the thread count that the networks run with."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import torch

from ar4e.errors import Ar4eError


def resolve_precision(precision: str, device: str) -> torch.dtype:
    """Return the dtype of image networks, after checking that `device` exists.

    bfloat16 is twice as fast with native instructions, and many times slower without them.
    """
    target = torch.device(device)
    if target.type == "cuda" and (target.index or 0) >= (gpu_count := torch.cuda.device_count()):
        found = f"only {gpu_count} GPU{'s' * (gpu_count > 1)}" if gpu_count else "no GPU"
        raise Ar4eError(f"device={device}, but PyTorch finds {found} here; set device=cpu")
    if precision != "auto":
        return getattr(torch, precision)
    if target.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(
            torch.cpu.get_capabilities().get("avx512_bf16")
        )
    return torch.bfloat16 if is_native else torch.float32


@contextmanager
def limit_threads() -> Iterator[None]:
    """Use one thread. Small batches are slower on several, and much slower on a shared core."""
    torch_threads, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        torch.set_num_threads(torch_threads)
        cv2.setNumThreads(opencv_threads)
