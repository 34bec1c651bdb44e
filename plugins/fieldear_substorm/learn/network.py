"""The two streams and the three temporal convolutions."""

from typing import Literal

import torch
from torch import Tensor, nn

from fieldear_substorm.detector import Method
from fieldear_substorm.features import FLOW_PLANES, IMAGE_PLANES, MAP_CHANNELS, MAP_STRIDE

Streams = Literal["both", "image", "flow"]

IMAGE_CHANNELS = 32
FLOW_CHANNELS = MAP_CHANNELS - IMAGE_CHANNELS
PAPER_PLANES = 2
"""The paper's image stream sees one frame: its level, and where it has values."""
PAPER_FEATURES, PAPER_WIDTH, LOCAL_WIDTH = 50, 256, 40


class Network(nn.Module):
    """The methods differ in when they pool over the picture.

    The paper pools each stream to 50 numbers, and convolves those in time. `local` convolves in
    time at each place of the streams' maps, so it can tell whether the spot that lit up is the one
    that then grew, and pools last.
    """

    def __init__(self, method: Method, streams: Streams = "both", seed: int = 0) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.method, self.streams = method, streams
        self.planes = PAPER_PLANES if method == "paper" else IMAGE_PLANES
        self.image = _stream(self.planes, 16, IMAGE_CHANNELS)
        self.flow = _stream(FLOW_PLANES, 8, FLOW_CHANNELS)
        if method == "paper":
            self.image_features = nn.Conv2d(IMAGE_CHANNELS, PAPER_FEATURES, 1)
            self.flow_features = nn.Conv2d(FLOW_CHANNELS, PAPER_FEATURES, 1)
            self.activation = nn.Conv2d(IMAGE_CHANNELS, 1, 1)
            self.temporal = _temporal(2 * PAPER_FEATURES, PAPER_WIDTH)
        else:
            self.temporal = _temporal(MAP_CHANNELS, LOCAL_WIDTH)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=0.5)
        nn.init.constant_(self.temporal[-1].bias, -2 if method == "paper" else -6)

    def maps(self, image: Tensor, flow: Tensor) -> Tensor:
        """(units, planes, rows, columns) twice, to (units, channels, rows / 4, columns / 4)."""
        image = image[:, : self.planes]
        return torch.cat(
            [
                _silent(image, IMAGE_CHANNELS) if self.streams == "flow" else self.image(image),
                _silent(flow, FLOW_CHANNELS) if self.streams == "image" else self.flow(flow),
            ],
            dim=1,
        )

    def judge(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """The logit and the activation map of each unit but the first and last three."""
        if self.method == "paper":
            pooled = maps.mean((2, 3), keepdim=True)
            features = [
                self.image_features(pooled[:, :IMAGE_CHANNELS]),
                self.flow_features(pooled[:, IMAGE_CHANNELS:]),
            ]
            logits = self._in_time(torch.cat(features, dim=1)).flatten()
            return logits, self.activation(maps[3:-3, :IMAGE_CHANNELS])[:, 0]
        places = self._in_time(maps)
        return places.logsumexp(1), places.reshape(-1, maps.shape[2], maps.shape[3])

    def forward(
        self, image: Tensor, flow: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One step of a stream: the next history, and the score and map of its middle unit."""
        maps = torch.cat([history, self.maps(image, flow)])
        logit, activation = self.judge(maps)
        return maps[1:], logit.sigmoid(), activation

    def _in_time(self, maps: Tensor) -> Tensor:
        """(units, channels, rows, columns) to (units - 6, places)."""
        return self.temporal(maps.flatten(2).transpose(0, 1)[None])[0, 0]


def _stream(planes: int, narrow: int, wide: int) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(planes, narrow, 4, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(narrow, narrow, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(narrow, wide, 4, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(wide, wide, 3, padding=1), nn.ReLU()),
    )


def _temporal(channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(channels, width, (3, 1)), nn.ReLU()),
        *(nn.Conv2d(width, width, (3, 1)), nn.ReLU()),
        nn.Conv2d(width, 1, (3, 1)),
    )


def _silent(planes: Tensor, channels: int) -> Tensor:
    """Zeros in place of a stream that an ablation leaves out."""
    return 0 * planes[:, :1, ::MAP_STRIDE, ::MAP_STRIDE].repeat(1, channels, 1, 1)
