from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from fsr.data.splits import SPLITS, distribute_subjects, hash_subject

FRACTIONS = {"validation": 0.1, "test": 0.2}
subject_sets = st.sets(st.integers(0, 200).map(str).map(hash_subject), min_size=3)


@given(subject_sets, subject_sets, st.floats(0, 1), st.floats(0, 1))
def test_no_split_is_empty_and_added_subjects_move_nobody(first, added, validation_fraction, test_fraction):
    fractions = {"validation": validation_fraction, "test": test_fraction}
    before = distribute_subjects(first, fractions, {})
    after = distribute_subjects(first | added, fractions, before)
    assert set(before.values()) == set(SPLITS)
    assert before.items() <= after.items()
    assert after.keys() == first | added


@given(subject_sets, subject_sets)
def test_no_split_is_empty_after_subjects_are_removed(kept, removed):
    stored = distribute_subjects(kept | removed, FRACTIONS, {})
    assert set(distribute_subjects(kept, FRACTIONS, stored).values()) == set(SPLITS)


def test_splits_have_their_fractions():
    assignment = distribute_subjects({hash_subject(str(index)) for index in range(100)}, FRACTIONS, {})
    assert Counter(assignment.values()) == {"train": 70, "validation": 10, "test": 20}
