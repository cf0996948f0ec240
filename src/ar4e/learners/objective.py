"""The parts of the objective, and of its diagnostics, that A3C and PPO share."""

import torch
from torch import Tensor

from ar4e.config import LearnerSettings


def compute_actor_critic_loss(
    policy_losses: Tensor,
    value_errors: Tensor,
    entropies: Tensor,
    settings: LearnerSettings,
    entropy_scale: Tensor | float = 1.0,
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return mean(policy loss + c_v·error² − c_e·entropy), and each term's mean for the log.

    Args:
        policy_losses: [...], the surrogate objective, negated.
        value_errors: [...], returns minus values.
        entropies: [...].
        settings: Has the weights c_v and c_e.
        entropy_scale: Multiplies c_e; a scalar or [...].
    """
    policy_loss, value_loss = policy_losses.mean(), value_errors.square().mean()
    entropy_bonus = settings.entropy_weight * (entropy_scale * entropies).mean()
    loss = policy_loss + settings.value_weight * value_loss - entropy_bonus
    terms = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropies.mean()}
    return loss, {name: term.detach() for name, term in terms.items()}


@torch.no_grad()
def estimate_kl(log_ratios: Tensor) -> Tensor:
    """Return mean(ρ − 1 − log ρ), an unbiased estimate of KL(old policy ‖ new policy)."""
    return (log_ratios.expm1() - log_ratios).mean()


def compute_explained_variance(values: Tensor, returns: Tensor) -> Tensor:
    """Return 1 − Var(returns − values) / Var(returns); 0 if the returns are constant."""
    variance = returns.var(correction=0)
    return (1 - (returns - values).var(correction=0) / variance).where(variance > 0, 0)
