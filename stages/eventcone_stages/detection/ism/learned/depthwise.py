"""A depthwise convolution with a custom backward pass: torch's takes half of a training step on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from eventcone_stages.core.jit import jit


class Depthwise(torch.autograd.Function):
    """`apply(x, weight, stride)` for (B, C, H, W) and (C, 1, K, K), padded to keep the size at stride 1."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        context.save_for_backward(x, weight)
        context.stride = stride
        return torch.conv2d(x, weight.to(x.dtype), None, stride, weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = context.saved_tensors
        arrays = (t.detach().permute(0, 2, 3, 1).float().contiguous().numpy() for t in (grad_output, x))
        kernel = weight.detach()[:, 0].permute(1, 2, 0).contiguous().numpy()
        grad_x, grad_kernel = map(torch.from_numpy, _compute_gradients(*arrays, kernel, context.stride))
        return grad_x.permute(0, 3, 1, 2).to(x.dtype), grad_kernel.permute(2, 0, 1)[:, None], None


@jit(fastmath=True)
def _compute_gradients(
    grad_output: np.ndarray, x: np.ndarray, kernel: np.ndarray, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """All arrays are channels-last, so the inner loops vectorise."""
    grad_x, grad_kernel = np.zeros_like(x), np.zeros_like(kernel)
    size, channels = len(kernel), x.shape[3]
    for b, row, column in np.ndindex(grad_output.shape[:3]):
        top, left = row * stride - size // 2, column * stride - size // 2
        grad_cell = grad_output[b, row, column]
        for i in range(max(0, -top), min(size, x.shape[1] - top)):
            for j in range(max(0, -left), min(size, x.shape[2] - left)):
                pixel, grad_pixel = x[b, top + i, left + j], grad_x[b, top + i, left + j]
                tap, grad_tap = kernel[i, j], grad_kernel[i, j]
                for c in range(channels):
                    grad_pixel[c] += grad_cell[c] * tap[c]
                for c in range(channels):
                    grad_tap[c] += grad_cell[c] * pixel[c]
    return grad_x, grad_kernel
