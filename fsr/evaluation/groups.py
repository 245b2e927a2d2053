"""Results for groups of subjects. A group's probes are searched in the whole gallery, at the common threshold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fsr.errors import InputError
from fsr.evaluation.candidates import Candidate
from fsr.evaluation.evaluator import Evaluator, RecognitionScores, RowScores, use_full_precision
from fsr.evaluation.summary import summarize_rows
from fsr.io.tables import SUBJECT_COLUMN_NAMES, read_table

UNLISTED_GROUP = "(unlisted)"


def collapse_spaces(text: str) -> str:
    return " ".join(text.split())


def normalize_subject(subject: str) -> str:
    """A spreadsheet saves the subject 007 as 7."""
    return (subject.lstrip("0") or "0") if subject.isdecimal() else collapse_spaces(subject)


class Groups:
    def __init__(self, path: Path) -> None:
        self.path, self.group_of_subject = path, dict[str, str]()
        columns = {"subject": SUBJECT_COLUMN_NAMES, "group": ("group", "groupname", "category", "cohort")}
        for line_number, cells in read_table(path.expanduser(), columns):
            subject, group = map(collapse_spaces, cells)
            if (earlier := self.group_of_subject.setdefault(subject, group)) != group:
                raise InputError(
                    f"{path}, line {line_number}: {subject} is in both {earlier!r} and {group!r}. Keep one."
                )

    def assign_groups(self, subjects: list[str]) -> list[str]:
        listed = self.group_of_subject
        groups = [listed.get(subject) or listed.get(normalize_subject(subject), UNLISTED_GROUP) for subject in subjects]
        if set(groups) == {UNLISTED_GROUP}:
            raise InputError(f"{self.path} names none of the tested subjects. Use their names, such as {subjects[0]}.")
        return groups


def select_probes(evaluator: Evaluator, scores: RowScores, is_selected: np.ndarray) -> RowScores:
    """`is_selected` has an entry for each probe, the failed ones last."""
    protocol, recognition = evaluator.protocol, {}
    indices = np.flatnonzero(is_selected[: len(protocol.probes)])
    for name, whole in scores.recognition.items():
        embeddings, comparison = whole.embeddings[indices.tolist()], None
        if whole.matcher:
            with use_full_precision(evaluator.device):
                comparison = whole.matcher.compare_probes(
                    embeddings,
                    protocol.probe_labels[indices],
                    match_threshold=evaluator.match_thresholds[name],
                    failure_count=int(is_selected.sum()) - len(indices),
                )
        similarities = None if whole.similarities is None else whole.similarities[indices]
        recognition[name] = RecognitionScores(embeddings, similarities, whole.matcher, comparison)
    return RowScores({name: values[indices] for name, values in scores.fidelity.items()}, recognition)


def summarize_groups(
    evaluator: Evaluator,
    rows: Mapping[str, RowScores],
    candidates: Mapping[str, Candidate],
    probe_groups: list[str],
    *,
    seed: int,
    resample_count: int,
) -> dict[str, Any]:
    summaries = {}
    for group in sorted(set(probe_groups)):
        is_selected = np.array([name == group for name in probe_groups])
        subjects = np.array(evaluator.protocol.probe_subjects)[is_selected].tolist()
        selected = {name: select_probes(evaluator, scores, is_selected) for name, scores in rows.items()}
        summaries[group] = {
            "probe_subject_count": len(set(subjects)),
            "probe_count": len(subjects),
            "results": summarize_rows(
                evaluator, selected, candidates, seed=seed, resample_count=resample_count, subjects=subjects
            ),
        }
    return summaries
