"""Identity losses on frozen recognizers."""

from collections.abc import Collection, Sequence

import torch
import torch.distributed as distributed
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from fsr.degradation.augmentation import sample_similarity
from fsr.degradation.sampling import sample_mask
from fsr.errors import InputError
from fsr.losses.base import Loss, LossBatch
from fsr.ops.warp import build_similarity
from fsr.recognition.base import Recognizer

ARCFACE_SIZE = (112, 112)
JITTER_STRENGTH = 1.25


def sample_crop_jitter(batch_size: int, generator: Generator) -> Tensor:
    """Return (B, 2, 3) matrices that move and mirror the ArcFace crop. A fixed crop makes the loss draw a grid."""
    similarity = sample_similarity(batch_size, generator, JITTER_STRENGTH, ARCFACE_SIZE)
    matrices = build_similarity(similarity[:, 0], similarity[:, 1], similarity[:, 2:], ARCFACE_SIZE, ARCFACE_SIZE)
    mirrored = matrices.clone()
    mirrored[:, 0].neg_()[:, 2].add_(ARCFACE_SIZE[1] - 1)
    return torch.where(sample_mask(batch_size, generator, 0.5)[:, None, None], mirrored, matrices)


def blur_gradient(images: Tensor, sigma: float) -> Tensor:
    """Return `images` unchanged, but blur their gradient by a Gaussian of `sigma` pixels, so it draws no texture."""
    if not sigma:
        return images
    axes = (torch.arange(length, device=images.device) for length in images.shape[2:])
    rows, columns = ((-((axis - axis[:, None]) / sigma).square() / 2).softmax(1) for axis in axes)
    return images.detach() + rows.T @ (images - images.detach()) @ columns


def compute_unit_distance(output: Tensor, target: Tensor) -> Tensor:
    """Return the mean squared distance, 2 - 2 cos, between the unit vectors along dimension 1."""
    return (F.normalize(output.float(), eps=1e-6) - F.normalize(target.float(), eps=1e-6)).square().sum(1).mean()


@torch.compiler.disable
def gather_from_ranks(tensor: Tensor) -> Tensor:
    """Concatenate `tensor` from every rank, this rank's first."""
    parts = [torch.empty_like(tensor) for _ in range(distributed.get_world_size())]
    distributed.all_gather(parts, tensor.contiguous())
    return torch.cat([parts.pop(distributed.get_rank()), *parts])


def compute_contrastive_loss(outputs: Tensor, targets: Tensor, subject_indices: Tensor, temperature: float) -> Tensor:
    """Return the cross-entropy of identifying each of the (B, D) `outputs` among the (N, D) `targets`.

    Output i is mated with target i. Other targets that share a subject with it, by the (N, 2) `subject_indices`, are
    not negatives.
    """
    with torch.autocast(outputs.device.type, enabled=False):
        logits = F.normalize(outputs.float()) @ F.normalize(targets.float()).T / temperature
    labels = torch.arange(len(targets), device=outputs.device)
    is_related = (subject_indices[: len(outputs), None, :, None] == subject_indices[None, :, None, :]).flatten(2).any(2)
    is_mated = labels[: len(outputs), None] == labels
    return F.cross_entropy(logits.masked_fill(is_related & ~is_mated, -torch.inf), labels[: len(outputs)])


class IdentityLoss(Loss):
    """The `embedding` (Zhang et al. 2018), `feature` and `contrastive` terms, each averaged over `recognizers`."""

    def __init__(self, recognizers: Sequence[Recognizer], term_names: Collection[str], temperature: float) -> None:
        super().__init__()
        for recognizer in recognizers:
            name = recognizer.identity.name
            if not recognizer.is_differentiable:
                raise InputError(f"The {name} recognizer has no gradient. Use another one in the loss.")
            if "feature" in term_names and not recognizer.has_intermediate_features:
                raise InputError(f"The {name} recognizer has no intermediate features. Set loss.feature_weight=0.")
            recognizer.prepare_gradients()
        self.recognizers = nn.ModuleList(recognizers)
        self.term_names, self.temperature = tuple(term_names), temperature

    def compute_terms(self, recognizer: Recognizer, sr: Tensor, batch: LossBatch) -> dict[str, Tensor]:
        with torch.no_grad():
            *target_features, targets = recognizer.extract_face_features(batch.hr, batch.crop_jitter)
        *output_features, outputs = recognizer.extract_face_features(sr, batch.crop_jitter)
        terms = {}
        if "embedding" in self.term_names:
            terms["embedding"] = compute_unit_distance(outputs, targets)
        if "feature" in self.term_names:
            pairs = zip(output_features, target_features, strict=True)
            terms["feature"] = torch.stack([compute_unit_distance(*pair) for pair in pairs]).mean()
        if "contrastive" in self.term_names:
            subject_indices = batch.subject_indices
            if self.training and distributed.is_initialized():
                targets, subject_indices = gather_from_ranks(targets.float()), gather_from_ranks(subject_indices)
            terms["contrastive"] = compute_contrastive_loss(outputs, targets, subject_indices, self.temperature)
        return terms

    def forward(self, sr: Tensor, batch: LossBatch) -> dict[str, Tensor]:
        results = [self.compute_terms(recognizer, sr, batch) for recognizer in self.recognizers]  # type: ignore[arg-type]
        return {name: torch.stack([terms[name] for terms in results]).mean() for name in self.term_names}
