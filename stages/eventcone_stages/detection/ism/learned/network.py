"""The network that describes each patch, matches it against the codebook and regresses its vote."""

from contextlib import nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from eventcone_stages.detection.ism.learned.depthwise import Depthwise
from eventcone_stages.detection.ism.learned.layout import CLASS

BACKBONE = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
"""The ImageNet weights that training from scratch starts with. The attribute names below are that file's keys."""
GREY = 114
DESCRIPTOR_SIZE, CODEBOOK_SIZE = 64, 128

STRIDE_16 = [(5, 5, 192, 96), *[(0, 3, 192, 96)] * 4, (3, 0, 384, 96)]
STRIDE_32 = [(3, 3, 576, 128), (5, 5, 512, 128), (0, 5, 512, 128), (0, 5, 384, 128), *[(0, 3, 512, 128)] * 2]
"""Per block: the depthwise kernel sizes before and after expansion (0 for none), the expanded and output channels."""


class Conv(nn.Module):
    """Convolution, batch normalisation and, optionally, ReLU."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel: int = 1, stride: int = 1, groups: int = 1, relu: bool = True
    ):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.bn = nn.BatchNorm2d(out_channels, momentum=0.03)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.conv.groups > 1 and x.device.type == "cpu":
            x = Depthwise.apply(x, self.conv.weight, self.conv.stride[0])
        else:
            x = self.conv(x)
        return self.bn(x).relu_() if self.relu else self.bn(x)


class Block(nn.Module):
    """An inverted bottleneck with a depthwise convolution before the expansion, after it, or both."""

    def __init__(
        self, in_channels: int, start_kernel: int, mid_kernel: int, mid_channels: int, out_channels: int, stride: int = 1
    ):
        super().__init__()
        self.dw_start = (
            Conv(in_channels, in_channels, start_kernel, groups=in_channels, relu=False) if start_kernel else nn.Identity()
        )
        self.pw_exp = Conv(in_channels, mid_channels)
        self.dw_mid = Conv(mid_channels, mid_channels, mid_kernel, stride, groups=mid_channels) if mid_kernel else nn.Identity()
        self.pw_proj = Conv(mid_channels, out_channels, relu=False)
        self.residual = stride == 1 and in_channels == out_channels

    def forward(self, x: Tensor) -> Tensor:
        y = self.pw_proj(self.dw_mid(self.pw_exp(self.dw_start(x))))
        return x + y if self.residual else y


def _make_level(in_channels: int, blocks: list[tuple[int, int, int, int]]) -> nn.Sequential:
    rest = (Block(previous[3], *block) for previous, block in pairwise(blocks))
    return nn.Sequential(Block(in_channels, *blocks[0], stride=2), *rest)


def _upsample_features(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0, mode="nearest")


class VotingNetwork(nn.Module):
    """(B, 3, H, W) BGR from 0 to 255 -> votes (B, channels of `layout`, H/8, W/8) and descriptors (B, 64, H/8, W/8)."""

    def __init__(self, class_count: int, subclass_count: int = 0):
        super().__init__()
        self.stem = Conv(3, 32, 3, 2)
        self.blocks = nn.Sequential(
            nn.Sequential(Conv(32, 32, 3, 2), Conv(32, 32)),
            nn.Sequential(Conv(32, 96, 3, 2), Conv(96, 64)),
            _make_level(64, STRIDE_16),
            _make_level(96, STRIDE_32),
        )
        self.coarse = nn.Sequential(Block(128, 0, 5, 384, 128), Conv(128, 96, relu=False))
        self.from_middle = Conv(96, 96, relu=False)
        self.middle = nn.Sequential(Block(96, 0, 3, 192, 96), Block(96, 0, 3, 192, 96), Conv(96, DESCRIPTOR_SIZE, relu=False))
        self.from_fine = Conv(64, DESCRIPTOR_SIZE, relu=False)
        self.mix = Conv(DESCRIPTOR_SIZE, DESCRIPTOR_SIZE, 3)
        self.describe = Block(DESCRIPTOR_SIZE, 3, 0, 128, DESCRIPTOR_SIZE)
        self.codebook = Conv(DESCRIPTOR_SIZE, CODEBOOK_SIZE)
        self.occurrences = nn.Conv2d(CODEBOOK_SIZE, CLASS.start + class_count + subclass_count, 1)
        nn.init.normal_(self.occurrences.weight, std=0.01)
        nn.init.zeros_(self.occurrences.bias)
        nn.init.constant_(self.occurrences.bias[CLASS], -4.0)  # nearly every cell is background

    def freeze_first_layers(self) -> None:
        """Stop training the first layers, which are generic, and on a CPU cost a third of a step."""
        for layer in (self.stem, self.blocks[0]):
            layer.requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.blocks[1](self.blocks[0](self.stem(pixels - GREY)))
        middle = self.blocks[2](fine)
        middle = self.middle(self.from_middle(middle) + _upsample_features(self.coarse(self.blocks[3](middle))))
        merged = self.from_fine(fine) + _upsample_features(middle)
        descriptors = self.describe(merged + self.mix(merged))
        activations = self.codebook(descriptors)
        # bfloat16 is too coarse for the position of a box edge.
        with torch.autocast(self.occurrences.bias.device.type, enabled=False) if self.training else nullcontext():
            return self.occurrences(activations.float()), descriptors

    def load_imagenet_weights(self) -> None:
        """Load the backbone's published weights, converted for raw BGR input."""
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = {}
        for key, value in load_file(hf_hub_download(BACKBONE, "model.safetensors")).items():
            weights[key.replace("conv_stem", "stem.conv").replace(".bn1", ".bn").replace("bn1", "stem.bn")] = value
        std = 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
        offset = (GREY - 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)) / std
        weights["stem.bn.running_mean"] -= (weights["stem.conv.weight"] * offset).sum((1, 2, 3))
        weights["stem.conv.weight"] = (weights["stem.conv.weight"] / std).flip(1)
        state = self.state_dict()
        self.load_state_dict(state | {key: weights[key] for key in state if key.startswith(("stem", "blocks"))})
