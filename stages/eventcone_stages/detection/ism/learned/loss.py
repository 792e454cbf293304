"""The training loss of a batch of votes."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from eventcone_stages.detection.ism.learned.layout import (
    CLASS,
    FOREGROUND,
    LOG_SCALE,
    LTRB,
    LTRB_UNIT_PX,
    STRIDE,
    VIEW,
    VIEW_COUNT,
)
from eventcone_stages.detection.ism.learned.targets import TargetAssignments, TargetBatch

SMALL_OBJECT_CELLS = 10.0
"""Cells of larger boxes, true or predicted, are down-weighted, so that a truck does not outweigh many pedestrians."""
WEIGHTS = {"class": 1.0, "box": 2.0, "doubt": 0.1, "figure": 0.5, "view": 0.3, "subclass": 0.5}


def compute_voting_loss(votes: Tensor, batch: TargetBatch) -> dict[str, Tensor]:
    """Return the weighted loss terms of `votes`, the network's (B, channels, rows, columns) output on `batch`."""
    votes = votes.permute(0, 2, 3, 1).flatten(0, 2)
    background, *columns = (torch.as_tensor(column, device=votes.device) for column in (batch.background, *batch.assignments))
    targets, class_channels = TargetAssignments(*columns), slice(CLASS.start, CLASS.start + background.shape[1])
    targets = _resolve_conflicts(targets, votes.detach())
    assigned_votes = votes[targets.cell]
    ltrb = _decode_ltrb(assigned_votes)
    iou, hull_penalty = _compute_giou_terms(ltrb, targets.ltrb)
    size_weight = _compute_size_weight(targets.ltrb)
    weight = size_weight * targets.confidence
    total = weight.sum().clamp(min=1)

    logits = votes[:, class_channels]
    best_class = assigned_votes[:, class_channels].detach().masked_fill(~targets.classes, -torch.inf).argmax(1, keepdim=True)
    one_hot = torch.zeros_like(targets.classes).scatter_(1, best_class, True)
    scores, weights = torch.zeros_like(logits), background * _compute_size_weight(_decode_ltrb(votes.detach()))[:, None]
    scores[targets.cell] = one_hot * (iou.detach() * (2 * targets.confidence).clamp(max=1))[:, None]
    weights[targets.cell] = (one_hot | ~targets.classes) * (size_weight * targets.confidence.clamp(min=0.25))[:, None]
    focal = (logits.sigmoid() - scores).square()
    terms = {"class": 2 * (weights * focal * cross_entropy(logits, scores, reduction="none")).sum() / total}

    terms["box"] = (weight * (1 - iou + hull_penalty)).sum() / total
    sides = (targets.ltrb[:, :2] + targets.ltrb[:, 2:]).clamp(min=4).repeat(1, 2)
    error = (ltrb.detach() - targets.ltrb).abs() / sides + 0.01
    log_scale = assigned_votes[:, LOG_SCALE].clamp(-3, 4) - 2
    terms["doubt"] = (weight * (error * (-log_scale).exp() + log_scale + 3).mean(1)).sum() / total

    has_mask = targets.foreground[:, 0].isfinite()
    losses = cross_entropy(assigned_votes[has_mask, FOREGROUND], targets.foreground[has_mask], reduction="none").mean(1)
    terms["figure"] = (size_weight[has_mask] * losses).sum() / size_weight[has_mask].sum().clamp(min=0.2 * total)

    has_view = targets.view_rad.isfinite()
    angles = torch.arange(VIEW_COUNT, device=votes.device) * (2 * torch.pi / VIEW_COUNT)
    soft_labels = (6 * (targets.view_rad[has_view, None] - angles).cos()).softmax(1)
    losses = -(soft_labels * assigned_votes[has_view, VIEW].log_softmax(1)).sum(1)
    terms["view"] = (weight[has_view] * losses).sum() / weight[has_view].sum().clamp(min=0.1 * total)

    has_subclass = targets.subclasses.any(1)
    log_probabilities = assigned_votes[has_subclass, class_channels.stop :].log_softmax(1)
    losses = -log_probabilities.masked_fill(~targets.subclasses[has_subclass], -torch.inf).logsumexp(1)
    terms["subclass"] = (weight[has_subclass] * losses).sum() / total
    return {name: WEIGHTS[name] * term for name, term in terms.items()}


def _resolve_conflicts(targets: TargetAssignments[Tensor], votes: Tensor) -> TargetAssignments[Tensor]:
    """Assign a cell with several candidate objects to the one with the best combined confidence and predicted IoU."""
    iou = _compute_giou_terms(_decode_ltrb(votes[targets.cell]), targets.ltrb)[0]
    priority = (targets.confidence + 0.01) * (iou + 0.2) * _compute_size_weight(targets.ltrb) ** 0.4
    max_priority = torch.zeros(len(votes), device=votes.device).scatter_reduce(0, targets.cell, priority, "amax")
    keep = priority >= max_priority[targets.cell]
    return TargetAssignments(*(column[keep] for column in targets))


def _decode_ltrb(votes: Tensor) -> Tensor:
    return LTRB_UNIT_PX * votes[:, LTRB].clamp(-4, 4).exp()


def _compute_size_weight(ltrb: Tensor) -> Tensor:
    cells = (ltrb[:, :2] + ltrb[:, 2:]).prod(1) / STRIDE**2
    return (SMALL_OBJECT_CELLS / cells.clamp(min=SMALL_OBJECT_CELLS)) ** 0.75


def _compute_giou_terms(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU of boxes given as LTRB distances from one point, and the empty fraction of their hull."""

    def compute_area(ltrb: Tensor) -> Tensor:
        return (ltrb[:, :2] + ltrb[:, 2:]).clamp(min=0).prod(1)

    intersection = compute_area(torch.minimum(first, second))
    union = compute_area(first) + compute_area(second) - intersection
    return intersection / union, 1 - union / compute_area(torch.maximum(first, second))
