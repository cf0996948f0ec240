"""Losses as pure functions, unreduced over their leading axes."""

import torch
from torch import Tensor


def regression(predicted: Tensor, target: Tensor) -> Tensor:
    """L_F1 = ‖predicted − target‖² (Oh and Cavallaro, 2019).

    Args:
        predicted: [..., D].
        target: [..., D].

    Returns:
        [...].
    """
    return (predicted - target).square().sum(-1)


def triplet(predicted: Tensor, target: Tensor, negative: Tensor, margin: float) -> Tensor:
    """L_F2 = max(0, margin + ‖predicted − target‖² − ‖predicted − negative‖²).

    Args:
        predicted: [..., D], the prediction for the action taken.
        target: [..., D], the features of the next observation.
        negative: [..., D], the prediction for another action.
        margin: m.

    Returns:
        [...].
    """
    return (margin + regression(predicted, target) - regression(predicted, negative)).relu()


def inverse(logits: Tensor, actions: Tensor) -> Tensor:
    """L_I = −log softmax(logits)[action].

    Args:
        logits: [..., action count].
        actions: [...], indices from 0.

    Returns:
        [...].
    """
    return -logits.log_softmax(-1).gather(-1, actions.long().unsqueeze(-1)).squeeze(-1)


def compute_info_nce_loss(anchors: Tensor, positives: Tensor, temperature: float) -> Tensor:
    """Symmetric InfoNCE (van den Oord et al., 2018): row i of each batch should pick the other's.

    Args:
        anchors: [B, D].
        positives: [B, D].
        temperature: Divides the dot products.

    Returns:
        [B], the sum of both directions.
    """
    return compute_pairing_loss(anchors @ positives.T / temperature)


def compute_pairing_loss(logits: Tensor) -> Tensor:
    """Return the [B] cross-entropies of the diagonal of [B, B] logits, over rows plus columns."""
    return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal()


def compute_ppo_clip_loss(log_ratios: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """−min(ρ·A, clip(ρ, 1 − ε, 1 + ε)·A) (Schulman et al., 2017), elementwise."""
    ratios = log_ratios.exp()
    return -torch.min(
        ratios * advantages, ratios.clamp(1 - clip_range, 1 + clip_range) * advantages
    )
