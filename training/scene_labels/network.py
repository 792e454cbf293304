"""The scene network, and its export."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from eventcone_stages.detection.ism.learned.network import GREY, Block, Conv, VotingNetwork
from eventcone_stages.messages.scene import OBJECT_GROUPS, SCENE_LABELS
from eventcone_stages.scene.network import INPUT_SIZE, ScenePrediction
from training.onnx_export import export_network

GROUP_COUNT = len(OBJECT_GROUPS)
COARSE_SHAPE = (INPUT_SIZE[1] // 32, INPUT_SIZE[0] // 32)
MIN_HEIGHT = 0.01


class SceneModel(nn.Module):
    """MobileNetV4 with a decoder for the labels, and a gist (features pooled along each row) for the object priors."""

    def __init__(self) -> None:
        super().__init__()
        pretrained = VotingNetwork(1)
        pretrained.load_imagenet_weights()
        self.frozen = nn.Sequential(pretrained.stem, pretrained.blocks[0]).requires_grad_(False)
        self.levels = pretrained.blocks[1:]
        self.coarse, self.from_middle, self.from_fine = Conv(128, 64), Conv(96, 64, relu=False), Conv(64, 32, relu=False)
        self.gist = nn.Sequential(nn.Flatten(), nn.Linear(64 * COARSE_SHAPE[0], 64), nn.ReLU())
        self.context = nn.Linear(64, 64 * COARSE_SHAPE[0])
        self.middle = nn.Sequential(Block(64, 0, 3, 128, 64), Conv(64, 32, relu=False))
        self.labels = nn.Sequential(Conv(32, 32, 3), nn.Conv2d(32, len(SCENE_LABELS), 1))
        self.occurrence = nn.Conv2d(64, GROUP_COUNT, 3, padding=1)
        self.height_planes = nn.Linear(64, 4 * GROUP_COUNT)
        nn.init.zeros_(self.height_planes.weight)
        self.height_planes.bias.data = torch.tensor([1.0, 0.0, 1.0, -0.5]).repeat(GROUP_COUNT)
        y, x = torch.meshgrid(*((torch.arange(4 * n) + 0.5) / (2 * n) - 1 for n in COARSE_SHAPE), indexing="ij")
        self.register_buffer("coordinates", torch.stack([torch.ones_like(x), x, y]).flatten(1))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Map (B, 3, H, W) BGR `pixels` to the logarithms of the fields of `ScenePrediction`, channels first."""
        fine = self.levels[0](self.frozen.eval()(pixels - GREY))
        middle = self.levels[1](fine)
        coarse = self.coarse(self.levels[2](middle))
        gist = self.gist(coarse.mean(3))
        coarse = coarse + self.context(gist).view(-1, 64, COARSE_SHAPE[0], 1)
        middle = self.middle(self.from_middle(middle) + _upsample_features(coarse, 2))
        labels = self.labels(self.from_fine(fine) + _upsample_features(middle, 2)).log_softmax(1)
        occurrence = _upsample_features(self.occurrence(coarse), 4)
        occurrence = occurrence.flatten(2).log_softmax(2).view_as(occurrence) + np.log(occurrence[0, 0].numel())
        # On level ground, the height of a box is linear in the position of its bottom.
        planes = self.height_planes(gist).view(-1, GROUP_COUNT, 4)
        heights = MIN_HEIGHT + functional.softplus(4 * planes[..., :3] @ self.coordinates) / 32
        return labels, occurrence, heights.log().view_as(occurrence), planes[..., 3]


def _upsample_features(features: Tensor, factor: int) -> Tensor:
    return functional.interpolate(features, scale_factor=factor, mode="bilinear")


class _ExportedModel(nn.Module):
    """Maps one (H, W, 3) uint8 image to the fields of `ScenePrediction`."""

    def __init__(self, model: SceneModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        *maps, sigmas = (output[0].exp() for output in self.model(pixels.float().permute(2, 0, 1)[None]))
        return *(values.permute(1, 2, 0) for values in maps), sigmas


def export_model(model: SceneModel, path: Path) -> None:
    """Write `model` to `path`."""
    export_network(_ExportedModel(model), (*INPUT_SIZE[::-1], 3), ScenePrediction._fields, path)
