"""ICM and AR4E: curiosity as the error of a forward model on learned features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ar4e import losses
from ar4e.bonuses.base import Bonus, Memory, Outcome
from ar4e.config import BonusSettings
from ar4e.networks.layers import Linear, apply_layer_norm, make_mlp
from ar4e.spaces import SpaceSpec
from ar4e.transitions import Transitions

HIDDEN_DIM = 256


class InverseFeatures(Bonus):
    """A base class whose features φ are trained to predict the action between two observations."""

    def __init__(self, spaces: SpaceSpec, settings: BonusSettings, precision: torch.dtype) -> None:
        super().__init__(spaces, settings, precision)
        self.encoder = self.make_encoder()
        self.inverse_model = make_mlp(
            2 * self.encoder.feature_dim, HIDDEN_DIM, self.distribution.size
        )

    def features(self, transitions: Transitions) -> Tensor:
        """Return φ as [T + 1, N, D], layer-normalized so that no loss gains from shrinking it."""
        return apply_layer_norm(self.encoder.encode_sequence(transitions.observations))

    def inverse_outcome(
        self, features: Tensor, transitions: Transitions, reward: Tensor
    ) -> Outcome:
        """Return an `Outcome` of the [T, N] `reward` and the inverse loss of `features`."""
        predicted = self.inverse_model(torch.cat([features[:-1], features[1:]], -1)).float()
        per_step = self.distribution.compute_inverse_loss(predicted, transitions.actions)
        loss = transitions.mean(per_step)
        flat = features.detach().flatten(0, 1).float()
        spread = (flat - flat.mean(0)).square_().mean().sqrt()
        return Outcome(reward, loss, {"inverse_loss": loss.detach(), "feature_spread": spread})


class ActionRepresentation(nn.Module):
    """The ARM: decodes an action into a scale and a shift for each hidden unit.

    A shift alone would be a bias for each action, which ICM's forward model has already.
    """

    def __init__(self, action_dim: int, hidden_dim: int) -> None:
        super().__init__()
        code_dim = max(8, action_dim)
        self.decoder = nn.Sequential(
            Linear(action_dim, code_dim), nn.Tanh(), Linear(code_dim, 2 * hidden_dim, 1)
        )

    def forward(self, hidden: Tensor, actions: Tensor) -> Tensor:
        scale, shift = self.decoder(actions).chunk(2, -1)
        return torch.addcmul(hidden + shift, hidden, scale)


class ForwardModel(nn.Module):
    """φ̂(s, a). Actions may have extra leading axes, which share the computation on φ(s)."""

    def __init__(self, feature_dim: int, action_dim: int, has_arm: bool) -> None:
        super().__init__()
        self.hidden = Linear(feature_dim + action_dim, HIDDEN_DIM)
        self.arm = ActionRepresentation(action_dim, HIDDEN_DIM) if has_arm else None
        self.output = Linear(HIDDEN_DIM, feature_dim, gain=1.0)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        actions, size = actions.to(features.dtype), features.shape[-1]
        weight, bias = self.hidden.weight.to(features.dtype), self.hidden.bias.to(features.dtype)
        hidden = F.linear(features, weight[:, :size], bias) + F.linear(actions, weight[:, size:])
        if self.arm:
            hidden = self.arm(hidden, actions)
        return self.output(hidden.relu()).float()


class ICM(InverseFeatures):
    """Pathak et al., 2017. The reward is ‖φ̂(s, a) − φ(s′)‖², and the loss L_I + w·L_F1."""

    has_arm = False

    def __init__(self, spaces: SpaceSpec, settings: BonusSettings, precision: torch.dtype) -> None:
        super().__init__(spaces, settings, precision)
        self.forward_model = ForwardModel(
            self.encoder.feature_dim, self.distribution.size, self.has_arm
        )
        self.uses_regression = settings.forward_loss in ("full", "regression")
        self.uses_triplet = self.has_arm and settings.forward_loss in ("full", "triplet")

    def assess(self, transitions: Transitions, memory: Memory) -> Outcome:
        settings, needs_loss = self.settings, torch.is_grad_enabled()
        features = self.features(transitions)
        actions = [transitions.actions]
        if needs_loss and self.uses_triplet:
            actions.append(self.distribution.sample_negative(transitions.actions))
        action_codes = self.distribution.encode(torch.stack(actions))
        predicted, *negative = self.forward_model(features[:-1], action_codes).unbind()
        target = features[1:].float()
        error = losses.regression(predicted, target)
        if not needs_loss:
            return Outcome(error)
        outcome = self.inverse_outcome(features, transitions, error)
        regression = transitions.mean(error)
        outcome.metrics["regression_loss"] = regression.detach()
        assert outcome.loss is not None
        terms = [outcome.loss] if settings.inverse_loss else []
        if self.uses_regression:
            terms.append(settings.forward_weight * regression)
        if self.uses_triplet:
            triplet = transitions.mean(
                losses.triplet(predicted, target, negative[0], settings.margin)
            )
            outcome.metrics["triplet_loss"] = triplet.detach()
            terms.append(settings.forward_weight * settings.triplet_weight * triplet)
        outcome.loss = torch.stack(terms).sum()
        return outcome


class AR4E(ICM):
    """Oh and Cavallaro, 2019: ICM with the ARM, and L_F = L_F1 + γ·L_F2."""

    has_arm = True
