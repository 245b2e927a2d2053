"""The outputs that have one entry a probe: per_image.csv, embeddings and raw scores."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from fsr.evaluation.evaluator import Evaluator, RowScores, use_full_precision
from fsr.evaluation.protocols import Protocol
from fsr.io.atomic_write import write_atomically
from fsr.io.tables import write_table


def list_finite_values(values: np.ndarray) -> list[float | None]:
    return [round(value, 6) if np.isfinite(value) else None for value in values.tolist()]


def iterate_probe_rows(
    protocol: Protocol, rows: Mapping[str, RowScores], probe_groups: list[str] | None
) -> Iterator[dict[str, Any]]:
    """Yield one record for each model and probe. The columns of further recognizers end in the recognizer's name."""
    names = [record.name for record in protocol.probes.records] + [image.name for image in protocol.failed_probes]
    for model, scores in rows.items():
        columns: dict[str, Sequence[Any]] = {"file": names, "subject": protocol.probe_subjects}
        columns |= {"group": probe_groups} if probe_groups else {}
        columns |= {"test_set": [protocol.name] * len(names), "model": [model] * len(names)}
        columns |= {metric: list_finite_values(values) for metric, values in scores.fidelity.items()}
        for index, (recognizer, recognition) in enumerate(scores.recognition.items()):
            suffix = f":{recognizer}" if index else ""
            if recognition.similarities is not None:
                columns[f"identity_similarity{suffix}"] = list_finite_values(recognition.similarities)
            if comparison := recognition.comparison:
                subjects = [*protocol.gallery_subjects, None]  # A failed probe has the label -1.
                columns[f"rank{suffix}"] = [rank and int(rank) for rank in list_finite_values(comparison.ranks)]
                columns[f"genuine_score{suffix}"] = list_finite_values(comparison.genuine_scores)
                columns[f"top_impostor_score{suffix}"] = list_finite_values(comparison.top_impostor_scores)
                columns[f"top_impostor{suffix}"] = [subjects[label] for label in comparison.top_impostor_labels]
        if scores.recognition:
            yield from (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))


def write_probe_table(path: Path, records: Sequence[dict[str, Any]]) -> None:
    header = list(dict.fromkeys(key for record in records for key in record))
    write_table(path, header, ([record.get(key) for key in header] for record in records))


def write_array(path: Path, values: Tensor) -> None:
    with write_atomically(path, is_private=True) as temporary_path:
        np.save(temporary_path, values.cpu().numpy())


def write_face_lists(directory: Path, protocol: Protocol) -> None:
    """List the faces in the order of the arrays' rows."""
    for name, faces in (("probes", protocol.probes), ("gallery", protocol.gallery)):
        if faces:
            rows = [(record.name, record.subject) for record in faces.records]
            write_table(directory / f"{name}.csv", ("file", "subject"), rows, is_private=True)


def write_embeddings(directory: Path, protocol: Protocol, rows: Mapping[str, RowScores]) -> None:
    write_face_lists(directory, protocol)
    written_matchers = []
    for model, scores in rows.items():
        for recognizer, recognition in scores.recognition.items():
            write_array(directory / recognizer / model / "probes.npy", recognition.embeddings)
            if recognition.matcher and recognition.matcher not in written_matchers:
                write_array(directory / recognizer / model / "gallery.npy", recognition.matcher.embeddings)
                written_matchers.append(recognition.matcher)


def write_scores(directory: Path, evaluator: Evaluator, rows: Mapping[str, RowScores]) -> None:
    """Write (probe, gallery subject) matrices, block by block."""
    write_face_lists(directory, evaluator.protocol)
    for model, scores in rows.items():
        for recognizer, recognition in scores.recognition.items():
            if not (matcher := recognition.matcher):
                continue
            header = {
                "descr": "<f4",
                "fortran_order": False,
                "shape": (len(recognition.embeddings), matcher.subject_count),
            }
            with (
                write_atomically(directory / recognizer / f"{model}.npy", is_private=True) as temporary_path,
                temporary_path.open("wb") as file,
                use_full_precision(evaluator.device),
            ):
                np.lib.format.write_array_header_1_0(file, header)
                for _, block in matcher.iterate_score_blocks(recognition.embeddings):
                    file.write(block.tobytes())
