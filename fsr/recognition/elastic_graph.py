"""Elastic graph matching on Gabor jets (Lades et al. 1993), in which occluded nodes weigh less."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from fsr.recognition.gabor import JET_LENGTH, GaborRecognizer
from fsr.recognition.grey_levels import GreyNormalization
from fsr.registry import Fraction

STEP_COUNT = 3  # A node can take 3×3 positions, 4 pixels apart.
REST_INDEX = STEP_COUNT**2 // 2
NODE_ROW_COUNT, NODE_COLUMN_COUNT = 8, 7
FIT_FACE_COUNT = 1000
NOVELTY_QUANTILE = 0.8
NOVELTY_RAMP = 1.3
SCORE_BLOCK_SIZE = (32, 512)  # Probes and gallery faces that are matched at once.


def group_by_node(maps: Tensor) -> Tensor:
    """Map (B, rows, columns, C) on the dense grid to (B, nodes, positions, C)."""
    grouped = maps.unflatten(2, (-1, STEP_COUNT)).unflatten(1, (-1, STEP_COUNT)).transpose(2, 3)
    return grouped.flatten(3, 4).flatten(1, 2)


class ElasticGraphRecognizer(GaborRecognizer):
    """Each node of a gallery face's 8×7 graph moves to its best match in the probe, at a cost of `stiffness` a step².

    Landmark alignment replaces the paper's rigid search. The score is the mean of the nodes' similarities, weighted by
    their visibility in both faces. A node whose jet is unlike the training faces' there counts as occluded, and has
    the weight `occluded_weight`. The embedding holds each jet with that weight as its length.
    """

    name: ClassVar[str] = "elastic_graph_matching"
    grid_rows: ClassVar[range] = range(18, 18 + 4 * STEP_COUNT * NODE_ROW_COUNT, 4)
    grid_columns: ClassVar[range] = range(16, 16 + 4 * STEP_COUNT * NODE_COLUMN_COUNT, 4)

    jet_mean: Tensor  # (nodes, 1, 40)
    log_mean: Tensor  # (nodes, 1, 40)
    log_whitening: Tensor  # (nodes, 40, 40)
    novelty_threshold: Tensor  # (nodes,)
    deformation_costs: Tensor  # (positions,)

    def __init__(
        self,
        *,
        reference_landmarks: np.ndarray,
        grey_normalization: GreyNormalization = "none",
        stiffness: NonNegativeFloat = 0.15,
        occluded_weight: Fraction = 0.1,
    ) -> None:
        super().__init__(reference_landmarks=reference_landmarks, grey_normalization=grey_normalization)
        self.occluded_weight = max(occluded_weight, 1e-3)  # A jet of length 0 would have no direction.
        node_count, steps = NODE_ROW_COUNT * NODE_COLUMN_COUNT, torch.arange(STEP_COUNT) - STEP_COUNT // 2
        # Until `fit` is called, every node is visible.
        buffers = {
            "jet_mean": torch.zeros(node_count, 1, JET_LENGTH),
            "log_mean": torch.zeros(node_count, 1, JET_LENGTH),
            "log_whitening": torch.zeros(node_count, JET_LENGTH, JET_LENGTH),
            "novelty_threshold": torch.ones(node_count),
            "deformation_costs": stiffness * (steps[:, None].square() + steps.square()).flatten(),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)
        self.freeze_weights()

    @staticmethod
    def compute_logs(jets: Tensor) -> Tensor:
        return (jets + 2e-4).log()

    def compute_novelty(self, jets: Tensor) -> Tensor:
        """Map (B, nodes, positions, 40) to (B, nodes) Mahalanobis distances from the training faces' log jets."""
        whitened = torch.einsum("bnpj,nkj->bnpk", self.compute_logs(jets) - self.log_mean, self.log_whitening)
        return whitened.square().mean((2, 3)).sqrt()

    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        jets = group_by_node(self.collect_jets(batches, FIT_FACE_COUNT)[0])
        self.jet_mean = F.normalize(jets.sqrt(), dim=3).mean((0, 2))[:, None]
        logs = self.compute_logs(jets).transpose(0, 1).flatten(1, 2)
        self.log_mean = logs.mean(1, keepdim=True)
        logs -= self.log_mean
        covariances = (logs.mT @ logs / logs.shape[1]).cpu() + 0.02 * torch.eye(JET_LENGTH)
        self.log_whitening = torch.linalg.inv(torch.linalg.cholesky(covariances)).to(jets)
        self.novelty_threshold = self.compute_novelty(jets).quantile(NOVELTY_QUANTILE, dim=0).clamp(min=0.1)

    def embed_jets(self, jets: Tensor, occlusion: Tensor | None = None) -> Tensor:
        """`occlusion`, (B, nodes) in [0, 1], is estimated from the jets if it is not given."""
        jets = group_by_node(jets)
        if occlusion is None:
            occlusion = ((self.compute_novelty(jets) / self.novelty_threshold - 1) / (NOVELTY_RAMP - 1)).clamp(0, 1)
        weights = 1 - (1 - self.occluded_weight) * occlusion
        directions = F.normalize(F.normalize((jets + 1e-9).sqrt(), dim=3) - self.jet_mean, dim=3)
        return (directions * weights[:, :, None, None]).flatten(1)

    def extract_features(self, crops: Tensor) -> list[Tensor]:
        return [self.embed_jets(self.compute_jets(crops))]

    def embed_masked_faces(self, faces: Tensor, masks: Tensor) -> Tensor:
        """Like `forward`, with known (B, 1, H, W) occlusion `masks` in [0, 1], such as those of `fuzzy_pca`."""
        samples = self.crop_faces(masks.float())[:, :, self.grid_rows][:, :, :, self.grid_columns]
        occlusion = group_by_node(samples.movedim(1, 3)).mean((2, 3))
        return F.normalize(self.embed_jets(self.compute_jets(self.crop_faces(faces)), occlusion))

    def compute_scores(self, probes: Tensor, gallery: Tensor) -> Tensor:
        node_count = len(self.jet_mean)
        probes, gallery = (part.unflatten(1, (node_count, -1, JET_LENGTH)) for part in (probes, gallery))
        probe_weights, gallery_weights = (part[:, :, REST_INDEX].norm(dim=2) for part in (probes, gallery))
        # With unit probe jets, the cost as a last component and the weight in the gallery's jet, one product gives all.
        gallery_jets = torch.cat([gallery[:, :, REST_INDEX], gallery_weights[:, :, None]], 2).permute(1, 2, 0)
        gallery_blocks = [block.contiguous() for block in gallery_jets.split(SCORE_BLOCK_SIZE[1], 2)]
        rows = []
        for jets, weights in zip(*(part.split(SCORE_BLOCK_SIZE[0]) for part in (probes, probe_weights)), strict=True):
            costs = self.deformation_costs.to(jets)[:, None].expand(*jets.shape[:3], 1)
            jets = (torch.cat([F.normalize(jets, dim=3), -costs], 3) * weights[:, :, None, None]).permute(1, 2, 0, 3)
            jets, shape = jets.flatten(1, 2), (STEP_COUNT**2, len(weights))
            sums = [
                sum((jets[node] @ block[node]).unflatten(0, shape).amax(0) for node in range(node_count))
                for block in gallery_blocks
            ]
            rows.append(torch.cat(sums, 1))  # type: ignore[arg-type]
        return torch.cat(rows) / (probe_weights @ gallery_weights.T)
