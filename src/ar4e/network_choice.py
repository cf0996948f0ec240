"""Which built-in network fits a space. The memory check reads this without importing PyTorch."""

from ar4e.spaces import SpaceSpec

MAX_PATCH_IMAGE_SIZE = 64  # the largest image for which network=auto is patch


def select_network(spaces: SpaceSpec, network: str) -> str:
    """Return the setting `network`, or its automatic value for these observations."""
    if network != "auto":
        return network
    if spaces.grid:
        return "grid"
    sides = [side for image in spaces.images for side in image.pooled_shape[:2]]
    return "patch" if max(sides, default=0) <= MAX_PATCH_IMAGE_SIZE else "small"


def compute_vector_feature_dim(size: int, network: str) -> int:
    """Return the width of the two layers that encode a vector part of `size` values."""
    if size > 16:
        return 256
    return 128 if network == "patch" else 64  # 64 units do not learn a maze with varying goals
