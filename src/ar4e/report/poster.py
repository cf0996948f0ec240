"""The experiments and figures of Oh and Cavallaro's poster (ICRA 2019)."""

from collections.abc import Collection
from typing import Any

from ar4e.report.page import format_count

MAZES = ("dense", "sparse", "very-sparse")

# The settings in which each variant differs from the poster preset.
VARIANTS: dict[str, dict[str, Any]] = {
    "ar4e": {},
    "icm": {"bonus": "icm"},
    "none": {"bonus": "none"},
    "forward-only": {"inverse_loss": False},
    "inverse-only": {"forward_loss": "none"},
    "regression+inverse": {"forward_loss": "regression"},
    "triplet+inverse": {"forward_loss": "triplet"},
}

# The forward and inverse losses, then success in % on each maze after 20M steps.
LOSS_TABLE = {
    "forward-only": ("L_F", "none", (7.87, 0.01, 0.06)),
    "inverse-only": ("none", "L_I", (9.12, 0.44, 0.09)),
    "regression+inverse": ("L_F1", "L_I", (96.78, 91.33, 87.10)),
    "triplet+inverse": ("L_F2", "L_I", (8.13, 0.006, 11.25)),
    "ar4e": ("L_F", "L_I", (96.06, 94.45, 87.13)),
}

# Success in % on the sparse maze, by steps of pre-training.
PRETRAINING = {0: 94.45, 500_000: 91.89, 2_000_000: 92.01, 10_000_000: 96.32}

PRETRAINING_VARIANT = "pretraining"
FINE_TUNED_PREFIX = "pretrain-"


def get_fine_tuned_variant(pretraining_steps: int) -> str:
    """Return the name of a fine-tuned variant. Without pre-training it is the plain AR4E run."""
    return f"{FINE_TUNED_PREFIX}{format_count(pretraining_steps)}" if pretraining_steps else "ar4e"


def group_variants(variants: Collection[str]) -> dict[str, list[str]]:
    """Group one maze's variants by the subtitle of their figure, with AR4E first in each group."""
    reference = ["ar4e"] if "ar4e" in variants else []
    groups: dict[str, list[str]] = {}
    for variant in variants:
        if variant not in reference:
            groups.setdefault(_get_subtitle(variant), [*reference]).append(variant)
    return groups or {"": reference}


def _get_subtitle(variant: str) -> str:
    if variant in LOSS_TABLE:
        return "by loss"
    if variant == PRETRAINING_VARIANT:
        return "during pre-training"
    return "after pre-training" if variant.startswith(FINE_TUNED_PREFIX) else ""
