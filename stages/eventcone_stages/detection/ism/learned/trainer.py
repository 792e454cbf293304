"""The training loop, with an exponential moving average of the weights and a resumable checkpoint."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import torch

from eventcone_stages.core.files import write_atomically
from eventcone_stages.detection.ism.learned.loss import compute_voting_loss
from eventcone_stages.detection.ism.learned.network import VotingNetwork
from eventcone_stages.detection.ism.learned.targets import TargetBatch

WARM_UP_STEPS = 150
CHECKPOINT_STEPS = 200
BACKBONE_RATE = 0.3
"""The learning rate of the pretrained layers, relative to the new layers."""


class Muon(torch.optim.Optimizer):
    """Momentum with a per-layer orthogonalised update (Jordan et al.): it needs fewer crops than Adam."""

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 0.07)
                update = weight.grad.lerp(momentum, 0.93).reshape(len(weight), -1)
                update = _orthogonalise(update.to(_get_fast_dtype(weight.device))).float().reshape(weight.shape)
                # Batch normalisation makes a layer's norm arbitrary: updates are relative to it and preserve it.
                norm = weight.norm()
                weight.sub_(update * (group["lr"] * norm / update.norm().clamp(min=1e-6)))
                weight.mul_(norm / weight.norm())


def _orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    """Apply Newton-Schulz iterations, which move all singular values of `matrix` towards one."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def _get_fast_dtype(device: torch.device) -> torch.dtype:
    has_bf16 = torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bf16 else torch.float32


class Trainer:
    """Trains a network. `average` holds the averaged weights, which are the ones to export."""

    def __init__(self, network: VotingNetwork, checkpoint: Path, learning_rate: float) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network = network.to(self.device, memory_format=torch.channels_last).train()
        if self.device.type == "cpu":
            network.freeze_first_layers()
        self.average = deepcopy(network).eval()
        self.checkpoint, self.step = checkpoint, 0
        groups: dict[tuple[bool, float], list[torch.Tensor]] = {}
        for name, weight in network.named_parameters():
            if weight.requires_grad:
                matrix = weight.ndim == 4 and weight.shape[1] > 1 and not name.startswith("occurrences")
                groups.setdefault((matrix, BACKBONE_RATE if name.startswith("blocks") else 1.0), []).append(weight)
        matrices, others = (
            [
                {"params": weights, "peak": learning_rate * scale * rate_factor}
                for (is_matrix, rate_factor), weights in groups.items()
                if is_matrix == matrix
            ]
            for matrix, scale in ((True, 1.0), (False, 0.2))
        )
        self.optimisers = [Muon(matrices, {}), torch.optim.AdamW(others, weight_decay=0, fused=True)]
        if checkpoint.exists():
            saved = torch.load(checkpoint, self.device, weights_only=True)
            self.step = saved["step"]
            for part, state in zip(self._get_stateful_parts(), saved["parts"], strict=True):
                part.load_state_dict(state)

    def run_steps(self, batches: Iterator[TargetBatch], steps: int) -> Iterator[dict[str, float]]:
        """Train on `batches` until the total step count reaches `steps`, yielding each step's losses."""
        while self.step < steps:
            losses = self._train_step(
                next(batches), min((self.step + 1) / min(WARM_UP_STEPS, steps / 5), 1, 1.5 * (1 - self.step / steps))
            )
            if self.step % CHECKPOINT_STEPS == 0 or self.step == steps:
                state = {"step": self.step, "parts": [part.state_dict() for part in self._get_stateful_parts()]}
                with write_atomically(self.checkpoint) as temporary_path, temporary_path.open("wb") as file:
                    torch.save(state, file)
            yield losses

    def _get_stateful_parts(self) -> list[torch.nn.Module | torch.optim.Optimizer]:
        return [self.network, self.average, *self.optimisers]

    def _train_step(self, batch: TargetBatch, rate_factor: float) -> dict[str, float]:
        pixels = torch.as_tensor(batch.pixels, device=self.device).permute(0, 3, 1, 2).float()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=_get_fast_dtype(self.device) == torch.bfloat16):
            votes = self.network(pixels)[0]
        terms = compute_voting_loss(votes, batch)
        self.network.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * rate_factor
            optimiser.step()
        self.step += 1
        if self.step % 4 == 0:
            self._update_average(max(0.008, min(1.0, 40 / self.step)))
        return dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True))

    @torch.no_grad()
    def _update_average(self, fraction: float) -> None:
        for average, current in zip(self.average.state_dict().values(), self.network.state_dict().values(), strict=True):
            if average.is_floating_point():
                average.lerp_(current, fraction)
