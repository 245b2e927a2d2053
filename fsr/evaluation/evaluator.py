"""Scoring restored probes on fidelity and recognition. Training's validation and `fsr evaluate` both use it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from fsr.evaluation.candidates import HIGH_RESOLUTION, Candidate
from fsr.evaluation.inputs import Inputs
from fsr.evaluation.protocols import Protocol
from fsr.metrics.comparison import Comparison, GalleryMatcher, compute_pair_scores
from fsr.metrics.fidelity import compute_fidelity_metrics
from fsr.recognition.base import Recognizer

ORIGINAL_FAR = 1e-3  # Sets the threshold of `false_match_rate`.


@contextmanager
def use_full_precision(device: torch.device) -> Iterator[None]:
    """Turn off gradients and any autocast of the caller."""
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


def choose_batch_size(device: torch.device) -> int:
    return 16 if device.type == "cpu" else 128


def make_names_unique(names: Sequence[str], reserved: Sequence[str] = ()) -> list[str]:
    unique = list(reserved)
    for name in names:
        alternatives = (name, *(f"{name}_{number}" for number in range(2, len(unique) + 2)))
        unique.append(next(alternative for alternative in alternatives if alternative not in unique))
    return unique[len(reserved) :]


def name_recognizers(recognizers: Sequence[Recognizer]) -> dict[str, Recognizer]:
    """Name each by its kind, or the user's own by its file."""
    names = [Path(getattr(recognizer, "path", None) or recognizer.identity.name).stem for recognizer in recognizers]
    return dict(zip(make_names_unique(names), recognizers, strict=True))


@dataclass(frozen=True)
class RecognitionScores:
    embeddings: Tensor  # (P, D)
    similarities: np.ndarray | None  # (P,), with the originals.
    matcher: GalleryMatcher | None
    comparison: Comparison | None


@dataclass(frozen=True)
class RowScores:
    """One model's values for each probe."""

    fidelity: dict[str, np.ndarray]
    recognition: dict[str, RecognitionScores]  # By the recognizer's name.


@dataclass
class Evaluator:
    """Embeds the gallery and the original probes once, however many models it scores."""

    protocol: Protocol
    recognizers: dict[str, Recognizer]
    device: torch.device
    batch_size: int = 16
    crop_border: int = 0
    include_rgb: bool = True
    compute_lpips: Callable[[Tensor, Tensor], Tensor] | None = None

    def embed_batches(self, batches: Iterator[Tensor], face_count: int, description: str) -> dict[str, Tensor]:
        embeddings = defaultdict(list)
        progress = tqdm(total=face_count, desc=description, unit="face", leave=False, delay=2, disable=None)
        with use_full_precision(self.device), progress:
            for faces in batches:
                for name, recognizer in self.recognizers.items():
                    embeddings[name].append(recognizer(faces))
                progress.update(len(faces))
        return {name: torch.cat(parts) for name, parts in embeddings.items()}

    def create_matchers(self, embeddings: dict[str, Tensor]) -> dict[str, GalleryMatcher]:
        assert self.protocol.gallery
        labels = self.protocol.gallery.subject_indices
        return {
            name: GalleryMatcher(embeddings[name], labels, recognizer.compute_scores)
            for name, recognizer in self.recognizers.items()
        }

    @cached_property
    def matchers(self) -> dict[str, GalleryMatcher]:
        if not (gallery := self.protocol.gallery):
            return {}
        batches = (gallery.read_faces(indices, self.device) for indices in gallery.iterate_indices(self.batch_size))
        return self.create_matchers(self.embed_batches(batches, len(gallery), "gallery"))

    @cached_property
    def original_embeddings(self) -> dict[str, Tensor]:
        if not self.protocol.has_originals:
            return {}
        probes = self.protocol.probes
        batches = (probes.read_faces(indices, self.device) for indices in probes.iterate_indices(self.batch_size))
        return self.embed_batches(batches, len(probes), HIGH_RESOLUTION)

    @cached_property
    def match_thresholds(self) -> dict[str, float | None]:
        """The threshold of each recognizer at which the original probes have `ORIGINAL_FAR`."""
        thresholds: dict[str, float | None] = dict.fromkeys(self.recognizers)
        with use_full_precision(self.device):
            for name in self.matchers.keys() & self.original_embeddings.keys():
                embeddings, labels = self.original_embeddings[name], self.protocol.probe_labels
                thresholds[name] = self.matchers[name].compute_threshold(embeddings, labels, ORIGINAL_FAR)
        return thresholds

    def score_fidelity(self, sr: Tensor, hr: Tensor) -> dict[str, Tensor]:
        metrics = compute_fidelity_metrics(
            sr, hr, is_grey=self.protocol.probes.is_grey, crop_border=self.crop_border, include_rgb=self.include_rgb
        )
        return metrics | ({"lpips": self.compute_lpips(sr, hr)} if self.compute_lpips else {})

    def score_originals(self) -> RowScores:
        if not self.protocol.has_originals:
            return RowScores({}, {})
        hr = self.protocol.probes.read_faces([0], self.device)
        with use_full_precision(self.device):
            values = self.score_fidelity(hr, hr)  # Every original scores the same against itself.
        fidelity = {name: np.full(len(self.protocol.probes), value.item()) for name, value in values.items()}
        return RowScores(fidelity, self.score_embeddings(self.original_embeddings, self.matchers))

    def score_candidate(
        self, name: str, candidate: Candidate | None, inputs: Inputs, gallery_inputs: Inputs | None = None
    ) -> RowScores:
        """With `gallery_inputs`, the gallery is restored too. The candidate None leaves the faces undegraded."""
        fidelity = defaultdict(list)

        def restore_probes() -> Iterator[Tensor]:
            for indices in inputs.faces.iterate_indices(self.batch_size):
                sr = inputs.read_outputs(indices, name, candidate)
                if self.protocol.has_originals:
                    for metric, values in self.score_fidelity(
                        sr, inputs.faces.read_faces(indices, self.device)
                    ).items():
                        fidelity[metric].append(values)
                yield sr

        embeddings = self.embed_batches(restore_probes(), len(inputs.faces), name)
        matchers = self.matchers
        if gallery_inputs:
            gallery = gallery_inputs.faces
            batches = (
                gallery_inputs.read_outputs(i, name, candidate) for i in gallery.iterate_indices(self.batch_size)
            )
            matchers = self.create_matchers(self.embed_batches(batches, len(gallery), name))
        return RowScores(
            {metric: torch.cat(parts).cpu().double().numpy() for metric, parts in fidelity.items()},
            self.score_embeddings(embeddings, matchers),
        )

    def score_embeddings(
        self, embeddings: dict[str, Tensor], matchers: dict[str, GalleryMatcher]
    ) -> dict[str, RecognitionScores]:
        scores = {}
        for name, recognizer in self.recognizers.items():
            probes, matcher, similarities, comparison = embeddings[name], matchers.get(name), None, None
            with use_full_precision(self.device):
                if self.protocol.has_originals:
                    pair_scores = compute_pair_scores(probes, self.original_embeddings[name], recognizer.compute_scores)
                    similarities = pair_scores.cpu().double().numpy()
                if matcher:
                    comparison = matcher.compare_probes(
                        probes,
                        self.protocol.probe_labels,
                        match_threshold=self.match_thresholds[name],
                        failure_count=len(self.protocol.failed_probes),
                    )
            scores[name] = RecognitionScores(probes, similarities, matcher, comparison)
        return scores
