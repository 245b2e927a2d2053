import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

import fsr
from fsr.errors import InputError
from fsr.faces.alignment import get_reference_landmarks
from fsr.serialization import ModelMetadata, parse_metadata, read_model_file, write_model_file

METADATA = ModelMetadata(
    model={"name": "bicubic"},
    scale=4,
    image_size=(32, 32),
    reference_landmarks=get_reference_landmarks((32, 32)).tolist(),
    training_image_hashes={"0123456789ab", "ffffffffff00"},
)
json_values = st.recursive(st.none() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=5)


def test_weights_and_metadata_survive_a_round_trip(tmp_path):
    weights = {"weight": torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)}
    write_model_file(tmp_path / "model", weights, METADATA)
    actual_weights, actual_metadata = read_model_file(tmp_path / "model")
    torch.testing.assert_close(actual_weights, weights)
    assert actual_metadata == METADATA


@given(st.sampled_from(sorted(METADATA.model_dump())), json_values)
def test_any_metadata_is_read_or_refused_in_one_line(field, value):
    try:
        result = parse_metadata(json.dumps(METADATA.model_dump() | {field: value}), "file").model == METADATA.model
    except InputError as error:
        result = str(error).startswith("file") and "\n" not in str(error)
    assert result


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "has format 2.*Upgrade fsr"),
        ({"model": {"name": "os.system"}}, "unregistered model"),
        ({"model": {"name": "bicubic", "_target_": "os.system"}}, "_target_ is not a setting"),
        ({"model": {"name": "face_unet"}}, "weights do not fit"),
    ],
)
def test_newer_and_forged_model_files_are_refused(tmp_path, change, message):
    write_model_file(tmp_path / "model", {}, METADATA.model_copy(update=change))
    with pytest.raises(InputError, match=message):
        fsr.load_model(tmp_path / "model")


def test_truncated_and_foreign_files_are_refused(tmp_path):
    write_model_file(tmp_path / "truncated", {"weight": torch.rand(9)}, METADATA)
    (tmp_path / "truncated").write_bytes((tmp_path / "truncated").read_bytes()[:-5])
    save_file({"weight": torch.rand(9)}, tmp_path / "foreign")
    torch.save({}, tmp_path / "pickle")
    for name, message in (
        ("truncated", "truncated"),
        ("foreign", "not written by fsr"),
        ("pickle", "not a model file"),
    ):
        with pytest.raises(InputError, match=message):
            fsr.load_model(tmp_path / name)


def test_wrong_input_size_names_the_right_one(tmp_path):
    write_model_file(tmp_path / "model", {}, METADATA)
    with pytest.raises(ValueError, match="takes 8×8 faces; got 32×32"):
        fsr.load_model(tmp_path / "model")(torch.rand(1, 3, 32, 32))
