"""From preprocessed observations to feature vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ar4e.config import EncoderSettings, get_code_name
from ar4e.errors import Ar4eError
from ar4e.network_choice import compute_vector_feature_dim, select_network
from ar4e.networks.grids import GRID_FEATURE_DIM, GridEncoder
from ar4e.networks.layers import ConvEncoder, PatchEncoder, make_mlp
from ar4e.networks.normalization import PatchMoments, RunningMeanStd
from ar4e.spaces import SpaceSpec
from ar4e.transitions import Observations, flatten_time

OBSERVATION_CLIP = 5.0  # standard deviations
MIN_IMAGE_STD = 0.15  # per-image normalization does not amplify lower contrast than this
IMAGES_PER_UPDATE = 16  # of a batch, for the statistics, which change slowly


class Encoder(nn.Module):
    """Standardizes observations by running statistics and encodes them as [B, feature_dim].

    Each image and the vector part have a network of their own, and the outputs are concatenated.

    Args:
        spaces: The observation layout.
        settings: The architecture.
        precision: The dtype in which the built-in convolutions compute.
        whiten: Whether an image has one mean and variance for each pixel, and not one in all.
    """

    def __init__(
        self,
        spaces: SpaceSpec,
        settings: EncoderSettings,
        precision: torch.dtype,
        whiten: bool = False,
    ) -> None:
        super().__init__()
        # Networks on vectors alone are too small to gain from half precision.
        self.precision = precision if spaces.images and not settings.encoder else torch.float32
        self.moments, self.trunks = nn.ModuleDict(), nn.ModuleDict()
        self.feature_dim, self.local_contrast = 0, settings.local_contrast
        self._unclipped_names = set()  # bytes have no outliers, unless each pixel has its variance
        network = select_network(spaces, settings.network)
        grid = GridEncoder(spaces) if network == "grid" and not settings.encoder else None
        for index, image in enumerate(spaces.images):
            name = f"image{index}"
            self._add_part(name, image.pooled_shape, settings, network, whiten)
            if image.dtype == "uint8" and not whiten:
                self._unclipped_names.add(name)
                if isinstance(trunk := self.trunks[name], PatchEncoder) and not self.local_contrast:
                    self.moments[name] = PatchMoments((trunk.patch_count, 1))
        if grid:
            self.moments["vector"] = RunningMeanStd((spaces.vector_size,))
            self.trunks["vector"], self.feature_dim = grid, GRID_FEATURE_DIM
        elif spaces.vector_size:
            self._add_part("vector", (spaces.vector_size,), settings, network, whiten=True)

    def _add_part(
        self,
        name: str,
        shape: tuple[int, ...],
        settings: EncoderSettings,
        network: str,
        whiten: bool,
    ) -> None:
        trunk: nn.Module
        if settings.encoder:
            trunk = UserEncoder(shape, settings)
            feature_dim = trunk.feature_dim
        elif len(shape) == 3:
            trunk = PatchEncoder(shape) if network == "patch" else ConvEncoder(shape, network)
            feature_dim = trunk.feature_dim
        else:
            feature_dim = compute_vector_feature_dim(shape[0], network)
            trunk = make_mlp(shape[0], feature_dim, feature_dim, 2**0.5)
            trunk.append(nn.ReLU(inplace=True))
        self.moments[name], self.trunks[name] = RunningMeanStd(shape if whiten else ()), trunk
        self.feature_dim += feature_dim

    @property
    def grid(self) -> GridEncoder | None:
        """The network of the vector part, if it is that of a grid."""
        trunk = getattr(self.trunks, "vector", None)
        return trunk if isinstance(trunk, GridEncoder) else None

    @property
    def has_statistics(self) -> bool:
        """Whether `update_normalization` has seen any observation."""
        return bool(next(iter(self.moments.values())).count)

    def update_normalization(self, observations: Observations) -> None:
        """Update the input statistics from [B, ...] observations."""
        for name, moments in self.moments.items():
            assert isinstance(moments, RunningMeanStd)
            batch, trunk = observations[name], self.trunks[name]
            sample = batch[:: len(batch) // IMAGES_PER_UPDATE | 1]
            if isinstance(moments, PatchMoments) and isinstance(trunk, PatchEncoder):
                pixels = trunk.arrange_patches(sample).mT.flatten(0, 1)
                moments.update(pixels[..., None], len(sample))
            elif moments.mean.ndim == 0:
                moments.update(sample[:, ::3, ::3].flatten(), len(sample))
            else:
                moments.update(batch)
        if self.grid:
            self.grid.update_normalization(observations["vector"])

    def standardize(self, name: str, observations: Observations) -> Tensor:
        """Return one part of the observations as its network receives it."""
        moments, batch = self.moments[name], observations[name]
        if name in self._unclipped_names:
            batch = moments(batch, self.precision)
        else:
            batch = moments(batch).clamp_(-OBSERVATION_CLIP, OBSERVATION_CLIP)
        if name == "vector":
            return batch
        batch = batch.to(self.precision)
        if self.local_contrast:
            return F.layer_norm(batch, batch.shape[1:], eps=MIN_IMAGE_STD**2)
        return batch

    def forward(self, observations: Observations) -> Tensor:
        """Encode [B, ...] observations as [B, feature_dim]."""
        features = [self._encode_part(*item, observations) for item in self.trunks.items()]
        return features[0] if len(features) == 1 else torch.cat(features, 1)

    def _encode_part(self, name: str, trunk: nn.Module, observations: Observations) -> Tensor:
        if isinstance(trunk, GridEncoder):
            others = self.standardize(name, observations) if trunk.has_other_fields else None
            return trunk(observations[name], others)
        moments = self.moments[name]
        if isinstance(moments, PatchMoments) and isinstance(trunk, PatchEncoder):
            return trunk.encode_bytes(observations[name], moments, self.precision)
        features = trunk(self.standardize(name, observations))
        return features if features.dtype == self.precision else features.to(self.precision)

    def encode_sequence(self, observations: Observations) -> Tensor:
        """Encode [T, N, ...] observations as [T, N, feature_dim]."""
        leading_shape = next(iter(observations.values())).shape[:2]
        return self(flatten_time(observations)).unflatten(0, leading_shape)


class UserEncoder(nn.Module):
    """Adapts `settings.encoder`, which takes [B, C, H, W] or [B, size], to one stored part."""

    def __init__(self, stored_shape: tuple[int, ...], settings: EncoderSettings) -> None:
        super().__init__()
        encoder_class, name = settings.encoder, get_code_name(settings.encoder)
        if not (isinstance(encoder_class, type) and issubclass(encoder_class, nn.Module)):
            raise Ar4eError(f"encoder={name} should be a subclass of torch.nn.Module")
        shape = (stored_shape[-1], *stored_shape[:-1])
        try:
            self.module = encoder_class(shape, **settings.encoder_kwargs)
            with torch.no_grad():
                output = self.module.eval()(torch.zeros(2, *shape))
        except Exception as error:
            raise Ar4eError(
                f"encoder={name} with encoder_kwargs={settings.encoder_kwargs} fails on the "
                f"shape {shape}: {type(error).__name__}: {error}"
            ) from error
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
            result = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise Ar4eError(f"encoder={name} should map {[2, *shape]} to [2, D], but gave {result}")
        self.module.train()
        self.feature_dim = output.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x.movedim(-1, 1).contiguous())
