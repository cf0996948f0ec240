"""The policy network."""

import copy

import torch
from torch import Tensor, nn

from ar4e.config import PolicySettings
from ar4e.networks.distributions import CategoricalDistribution, make_distribution
from ar4e.networks.encoders import Encoder
from ar4e.networks.grids import ActionEffects
from ar4e.networks.layers import ConvEncoder, Linear, MaskedLSTM, PatchEncoder, apply_layer_norm
from ar4e.networks.normalization import MeanCentering
from ar4e.spaces import SpaceSpec
from ar4e.transitions import Observations, flatten_time

HIDDEN_DIM = 256


class ExplorerHeads(nn.Module):
    """The action and value heads of explorer episodes. Only training uses them."""

    def __init__(self, spaces: SpaceSpec, hidden_dim: int) -> None:
        super().__init__()
        self.distribution = make_distribution(spaces.actions)
        self.actor = Linear(hidden_dim, self.distribution.size, gain=0.01)
        self.critic = Linear(hidden_dim, 1, gain=0.01)


class ActorCritic(nn.Module):
    """An encoder, an LSTM or a dense layer, and linear heads for the action and the value.

    Args:
        spaces: The observation and action layout.
        settings: The architecture.
        precision: The dtype in which image networks compute.

    Attributes:
        actor: The action head, from [..., hidden_dim] to one output for each action.
        critic: The value head.
        distribution: Samples actions from logits, and converts them to the environment's units.
        effects: On a grid with discrete actions, a prior that `compute_logits` adds.
        explorer_fraction: The fraction of environments whose next episodes use `explorer`.
    """

    def __init__(self, spaces: SpaceSpec, settings: PolicySettings, precision: torch.dtype) -> None:
        super().__init__()
        self.spaces = spaces
        self.encoder = Encoder(spaces, settings, precision)
        feature_dim = self.encoder.feature_dim
        self.distribution = make_distribution(spaces.actions)
        self.lstm = MaskedLSTM(feature_dim, HIDDEN_DIM) if settings.recurrent else None
        # The encoder of a vector ends in dense layers already.
        needs_dense = spaces.images and not settings.recurrent
        self.dense = Linear(feature_dim, HIDDEN_DIM) if needs_dense else None
        self.hidden_dim = HIDDEN_DIM if self.lstm or self.dense else feature_dim
        self.actor = Linear(self.hidden_dim, self.distribution.size, gain=0.01)
        # Large initial values mask a small bonus, but an LSTM saturates to drive a small head.
        self.critic = Linear(self.hidden_dim, 1, gain=1 if self.lstm else 0.01)
        self.centering = MeanCentering(feature_dim) if settings.centre_policy else None
        self.effects: ActionEffects | None = None
        needs_effects = settings.action_effects and self.encoder.grid
        if needs_effects and isinstance(self.distribution, CategoricalDistribution):
            self.effects = ActionEffects(self.hidden_dim, self.distribution)
        self.explorer: ExplorerHeads | None = None
        self.explorer_fraction = 0.0

    def add_explorer_heads(self) -> None:
        """Add the heads of explorer episodes. Call this before building an optimizer."""
        self.explorer = ExplorerHeads(self.spaces, self.hidden_dim).to(self.actor.weight.device)

    @torch.no_grad()
    def reset_explorer_heads(self) -> None:
        """Make the explorer's policy uniform, or a standard Gaussian, again."""
        assert self.explorer is not None
        for weight in self.explorer.parameters():
            weight.zero_()

    @torch.no_grad()
    def copy_heads(self, to_explorer: bool) -> None:
        """Overwrite the explorer's heads with the main ones, or the reverse."""
        assert self.explorer is not None
        for name, explorer_weight in self.explorer.named_parameters():
            pair = explorer_weight, self.get_parameter(name)
            target, source = pair if to_explorer else reversed(pair)
            target.copy_(source)

    def initial_state(self, env_count: int) -> Tensor:
        """Return [env_count, 2, width] zeros. Without an LSTM the width is 0."""
        return self.actor.weight.new_zeros(env_count, 2, HIDDEN_DIM if self.lstm else 0)

    def step(self, observations: Observations, state: Tensor) -> tuple[Tensor, Tensor]:
        """Process one step of N environments.

        Args:
            observations: [N, ...].
            state: From `initial_state` or the previous call.

        Returns:
            The heads' input, [N, hidden_dim] float32, and the next state.
        """
        hidden = self._compute_features(observations)
        if self.lstm:
            hidden, state = self.lstm.step(hidden, state)
        return hidden.float(), state

    def unroll(self, observations: Observations, state: Tensor, ended: Tensor) -> Tensor:
        """Process T steps at once.

        Args:
            observations: [T, N, ...].
            state: The state before the first step.
            ended: [T, N] bool; the state is zeroed after these steps.

        Returns:
            The heads' input, [T, N, hidden_dim] float32.
        """
        hidden = self._compute_features(flatten_time(observations)).unflatten(0, ended.shape)
        return (self.lstm.unroll(hidden, state, ended) if self.lstm else hidden).float()

    def compute_logits(self, hidden: Tensor) -> Tensor:
        """Return the parameters of the action distribution for [..., hidden_dim] inputs."""
        return self._add_prior(self.distribution.compute_logits(self.actor(hidden)), hidden)

    def compute_value(self, hidden: Tensor) -> Tensor:
        """Return [...] state values for [..., hidden_dim] inputs."""
        output = self.critic(hidden).squeeze(-1)
        return self.centering.shift_value(output) if self.centering else output

    def select_logits(self, hidden: Tensor, is_explorer: Tensor | None) -> Tensor:
        """Return `compute_logits`, with the explorer's where the [...] mask is set, and probes."""
        logits = self.compute_logits(hidden)
        if is_explorer is None or self.explorer is None:
            return logits
        explorer_logits = self.explorer.distribution.compute_logits(self.explorer.actor(hidden))
        logits = self._add_prior(explorer_logits, hidden).where(is_explorer[..., None], logits)
        if self.effects and isinstance(self.distribution, CategoricalDistribution):
            return self.effects.add_probes(self.distribution.compute_log_softmax(logits), hidden)
        return logits

    def select_value(self, hidden: Tensor, is_explorer: Tensor | None) -> Tensor:
        """Return `compute_value`, with the explorer's where the [...] mask is set."""
        values = self.compute_value(hidden)
        if is_explorer is None or self.explorer is None:
            return values
        return self.explorer.critic(hidden).squeeze(-1).where(is_explorer, values)

    def update_normalization(self, observations: Observations) -> None:
        """Update the input statistics from [T, N, ...] observations."""
        self.encoder.update_normalization(flatten_time(observations))

    def update_value_offset(self, value_errors: Tensor) -> None:
        """With `centre_policy`, absorb the mean of returns minus values."""
        if self.centering:
            self.centering.update_value_offset(value_errors)

    def copy_for_inference(self) -> ActorCritic:
        """Return a frozen copy whose large weights are in the working precision, to save casts."""
        actor = copy.deepcopy(self).requires_grad_(False).eval()
        for module in actor.modules():
            if isinstance(module, ConvEncoder | PatchEncoder | MaskedLSTM) or module is actor.dense:
                module.to(self.encoder.precision)
        return actor

    def _add_prior(self, logits: Tensor, hidden: Tensor) -> Tensor:
        return logits + self.effects.compute_log_prior(hidden) if self.effects else logits

    def _compute_features(self, observations: Observations) -> Tensor:
        features = self.encoder(observations)
        if self.centering:
            features = self.centering.center_features(features)
        if self.dense or self.lstm:  # growing features would saturate either
            features = apply_layer_norm(features)
        return apply_layer_norm(self.dense(features)).relu() if self.dense else features


def make_actor(
    spaces: SpaceSpec, settings: PolicySettings, precision: torch.dtype, learner: str | type
) -> ActorCritic:
    """Build a policy network: the learner's `actor_class` if it has one, else `ActorCritic`."""
    return getattr(learner, "actor_class", ActorCritic)(spaces, settings, precision)
