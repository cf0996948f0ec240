"""An encoder of your own: the IMPALA CNN (Espeholt et al., 2018).

ar4e train --encoder impala_encoder:ImpalaCNN --encoder-kwargs 'channels=[16, 32]'
"""

from torch import nn


class ResidualBlock(nn.Sequential):
    def __init__(self, channels):
        super().__init__(
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def forward(self, x):
        return x + super().forward(x)


class ImpalaCNN(nn.Sequential):
    """Maps [B, *shape] to [B, D]. `shape` is (C, H, W) for an image, and (size,) for the rest."""

    def __init__(self, shape, channels=(16, 32, 32)):
        if len(shape) == 1:
            super().__init__(nn.Linear(shape[0], 64), nn.ReLU())
            return
        layers = []
        for inputs, outputs in zip((shape[0], *channels), channels, strict=False):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
            layers += [ResidualBlock(outputs), ResidualBlock(outputs)]
        super().__init__(*layers, nn.ReLU(), nn.Flatten())
