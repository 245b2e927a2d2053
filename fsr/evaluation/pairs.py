"""10-fold verification accuracy on a pairs file in LFW's format, with the second face of each pair degraded."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsr.data.dataset import FaceDataset
from fsr.errors import InputError
from fsr.evaluation.candidates import HIGH_RESOLUTION, Candidate
from fsr.evaluation.evaluator import Evaluator, use_full_precision
from fsr.evaluation.inputs import Inputs
from fsr.io.tables import read_rows
from fsr.metrics.biometric import compute_fold_accuracies
from fsr.metrics.comparison import compute_pair_scores

logger = logging.getLogger(__name__)

FOLD_COUNT = 10


class Pair(NamedTuple):
    subjects: tuple[str, str]
    names: tuple[str, str]


def read_pairs_file(path: Path, dataset: FaceDataset) -> list[Pair]:
    """A row is `SUBJECT N1 N2` or `SUBJECT1 N1 SUBJECT2 N2`, where N is the number that ends an image's file name."""
    name_of_key = {
        (image.subject, int(match[1])): image.name
        for image in dataset.listing.images
        if (match := re.search(r"(\d+)\.\w+$", image.name))
    }
    rows, pairs = read_rows(path.expanduser()), []
    # LFW's files start with their counts, and its CSV copies with headings.
    has_header = bool(rows) and not (len(rows[0].cells) > 2 and rows[0].cells[1].isdecimal())
    for line_number, cells in rows[has_header:]:
        cells = [*cells[:2], cells[0], cells[2]] if len(cells) == 3 else cells
        if len(cells) != 4 or not all(cell.isdecimal() and len(cell) < 20 for cell in cells[1::2]):
            raise InputError(f"{path}, line {line_number}: expected SUBJECT N1 N2, or SUBJECT1 N1 SUBJECT2 N2.")
        keys = (cells[0], int(cells[1])), (cells[2], int(cells[3]))
        for subject, number in keys:
            if (subject, number) not in name_of_key:
                raise InputError(
                    f"{path}, line {line_number}: the data has no image {number} of {subject}. Check data.root."
                )
        pairs.append(Pair((cells[0], cells[2]), (name_of_key[keys[0]], name_of_key[keys[1]])))
    return pairs


class PairProtocol:
    """The procedure of Lai et al. 2019. A pair in which a face was not detected is rejected."""

    def __init__(self, pairs: list[Pair], dataset: FaceDataset, training_image_hashes: frozenset[str]) -> None:
        faces = dataset.all_faces
        seen = {record.subject for record in faces.records if record.content_hash in training_image_hashes}
        is_genuine, folds = (
            np.array([pair.subjects[0] == pair.subjects[1] for pair in pairs], bool),
            np.zeros(len(pairs), int),
        )
        for is_in_class in (is_genuine, ~is_genuine):  # In LFW's pairs.txt these are its ten consecutive folds.
            folds[is_in_class] = np.arange(is_in_class.sum()) * FOLD_COUNT // max(1, is_in_class.sum())
        is_kept = np.array([seen.isdisjoint(pair.subjects) for pair in pairs], bool)
        self.is_genuine, self.folds, self.seen_pair_count = is_genuine[is_kept], folds[is_kept], int((~is_kept).sum())
        index_of_name = {record.name: index for index, record in enumerate(faces.records)}
        indices = np.array([[index_of_name.get(name, -1) for name in pair.names] for pair in pairs], int).reshape(
            -1, 2
        )[is_kept]
        self.is_detected = (indices >= 0).all(1)
        if min((self.is_detected & self.is_genuine).sum(), (self.is_detected & ~self.is_genuine).sum()) < FOLD_COUNT:
            raise InputError(
                f"pairs_file needs {FOLD_COUNT} genuine and {FOLD_COUNT} impostor pairs, after leaving out "
                f"{self.seen_pair_count} with a subject that a model was trained on. Give more pairs of test subjects."
            )
        if self.seen_pair_count:
            logger.info(
                "Left out %d of %d pairs with a subject that a model was trained on.", self.seen_pair_count, len(pairs)
            )
        sides = [np.unique(side, return_inverse=True) for side in indices[self.is_detected].T]
        self.face_sets = [faces.select_faces(distinct) for distinct, _ in sides]
        self.face_indices = [inverse.tolist() for _, inverse in sides]

    def describe_pairs(self) -> dict[str, int]:
        failed_count = int((~self.is_detected).sum())
        return {
            "pair_count": len(self.folds),
            "seen_pair_count": self.seen_pair_count,
            "failed_pair_count": failed_count,
        }

    def score_candidates(
        self, evaluator: Evaluator, candidates: Mapping[str, Candidate], inputs: list[Inputs], restores_first: bool
    ) -> dict[str, dict[str, Any]]:
        """Return the metrics of each row under each recognizer. `inputs` has one entry for each of `face_sets`."""

        def embed_side(side: int, name: str, candidate: Candidate | None) -> dict[str, Tensor]:
            def read_batches() -> Iterator[Tensor]:
                for indices in inputs[side].faces.iterate_indices(evaluator.batch_size):
                    faces = inputs[side].read_outputs(indices, name, candidate)
                    yield torch.stack([faces, faces.flip(3)], 1).flatten(0, 1)

            embeddings = evaluator.embed_batches(read_batches(), 2 * len(inputs[side].faces), name)
            return {key: values.unflatten(0, (-1, 2))[self.face_indices[side]] for key, values in embeddings.items()}

        originals, results = embed_side(0, HIGH_RESOLUTION, None), dict[str, dict[str, Any]]()
        for name, candidate in {HIGH_RESOLUTION: None, **candidates}.items():
            first = embed_side(0, name, candidate) if candidate and restores_first else originals
            second, results[name] = embed_side(1, name, candidate), {}
            for key, recognizer in evaluator.recognizers.items():
                with use_full_precision(evaluator.device):
                    both = compute_pair_scores(
                        second[key].flatten(0, 1), first[key].flatten(0, 1), recognizer.compute_scores
                    )
                scores = np.full(len(self.folds), -np.inf)
                # The mean of a face's and its mirror image's cosines is the cosine of the joined embeddings.
                scores[self.is_detected] = both.view(-1, 2).mean(1).cpu().numpy()
                accuracies = 100 * compute_fold_accuracies(scores, self.is_genuine, self.folds)
                results[name][key] = {"pair_accuracy": accuracies.mean(), "pair_fold_accuracies": accuracies.tolist()}
        return results
