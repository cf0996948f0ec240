"""A bonus of your own: SimHash counts (Tang et al., 2017).

ar4e train --env MountainCar-v0 --bonus hash_count:HashCount --bonus-kwargs bits=10
"""

import math

import torch

from ar4e.bonuses import Bonus, Outcome
from ar4e.networks import RunningMeanStd


class HashCount(Bonus):
    """Pays 1 / √count, where observations with the same `bits` random projections count as one."""

    def __init__(self, *arguments, bits=12):
        super().__init__(*arguments)
        image_size = sum(math.prod(image.pooled_shape) for image in self.spaces.images)
        size = image_size + self.spaces.vector_size
        self.normalizer = RunningMeanStd((size,))
        self.register_buffer("projection", torch.randn(size, bits) / size**0.5)
        self.register_buffer("offsets", torch.randn(bits))
        self.register_buffer("counts", torch.zeros(2**bits, dtype=torch.int64))

    def flatten_next_observations(self, transitions):
        parts = transitions.observations.values()
        return torch.cat([part[1:].flatten(2) for part in parts], -1).float()  # [T, N, size]

    def compute_codes(self, inputs):
        signs = self.normalizer(inputs) @ self.projection > self.offsets
        return (signs.long() << torch.arange(len(self.offsets), device=self.device)).sum(-1)

    def update_statistics(self, transitions):
        inputs = self.flatten_next_observations(transitions)[transitions.valid]
        self.normalizer.update(inputs)
        self.counts += self.compute_codes(inputs).bincount(minlength=len(self.counts))

    def assess(self, transitions, memory):
        counts = self.counts[self.compute_codes(self.flatten_next_observations(transitions))]
        metrics = {"visited_codes": self.counts.count_nonzero()}
        return Outcome(counts.clamp(min=1).rsqrt(), metrics=metrics)
