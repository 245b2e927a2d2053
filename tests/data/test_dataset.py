import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from fsr.data.dataset import FaceDataset
from fsr.data.preprocessing import Preprocessor
from fsr.data.settings import DataSettings
from fsr.data.splits import SPLITS
from fsr.devices import CPU
from fsr.errors import InputError
from fsr.faces.alignment import get_reference_landmarks
from fsr.metrics.fidelity import compute_psnr
from fsr.ops.resize import resize_bicubic
from fsr.paths import ASSET_DIRECTORY, get_cache_directory


def open_dataset(root, image_size=(32, 32), **settings):
    settings = {"name": "image_directory", "alignment": "none", "root": root} | settings
    return FaceDataset(DataSettings(**settings), image_size=image_size, scale=4, device=CPU)


def get_subjects(dataset, split):
    return {record.subject for record in dataset.get_split(split).records}


@pytest.fixture
def prepared_names(monkeypatch):
    names, prepare_faces = [], Preprocessor.prepare_faces

    def record_names(self, sources):
        names.extend(source.name for source in sources)
        return prepare_faces(self, sources)

    monkeypatch.setattr(Preprocessor, "prepare_faces", record_names)
    return names


def test_embedded_data_is_complete_small_and_split_by_subject(orl_dataset):
    assert len(orl_dataset.all_faces) == 398
    assert orl_dataset.all_faces.is_grey
    assert sum(path.stat().st_size for path in (ASSET_DIRECTORY / "orl").rglob("*.*")) < 3e6
    assert [len(get_subjects(orl_dataset, split)) for split in SPLITS] == [28, 4, 8]
    assert len(set.union(*(get_subjects(orl_dataset, split) for split in SPLITS))) == 40


def test_only_added_and_changed_images_are_prepared_again(face_directory, prepared_names):
    files = sorted(face_directory.rglob("*"))
    first = open_dataset(face_directory).list_manifest()
    assert (len(prepared_names), sorted(face_directory.rglob("*"))) == (24, files)
    prepared_names.clear()
    assert open_dataset(face_directory).list_manifest() == first
    shutil.copytree(ASSET_DIRECTORY / "orl/s20", face_directory / "新 (é)")
    assert set(first) < set(open_dataset(face_directory).list_manifest())
    assert len(prepared_names) == 10
    Image.new("L", (40, 40), 255).save(face_directory / "s01/01.png")
    assert open_dataset(face_directory).all_faces.read_faces([0], CPU).min() == 1
    assert prepared_names[10:] == ["s01/01.png"]


def test_cache_is_private_and_survives_a_killed_writer(face_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("FSR_CACHE_DIRECTORY", str(tmp_path / "cache"))
    expected = open_dataset(face_directory).all_faces.read_rows(range(24))
    (index_path,) = get_cache_directory().glob("faces/*/*.json")
    assert stat.S_IMODE(index_path.parent.stat().st_mode) == 0o700
    index_path.rename(index_path.with_name(".partial-0.json"))
    assert torch.equal(open_dataset(face_directory).all_faces.read_rows(range(24)), expected)


def test_concurrent_runs_prepare_each_image_once(face_directory, prepared_names):
    with ThreadPoolExecutor() as executor:
        first, second = executor.map(lambda _: open_dataset(face_directory).list_manifest(), range(2))
    assert first == second
    assert len(prepared_names) == 24


def test_detection_aligns_like_the_given_landmarks_and_counts_skips(face_directory, orl_faces):
    for path in face_directory.rglob("*.png"):
        ImageOps.expand(Image.open(path), 40).save(path)
    Image.new("RGB", (64, 64)).save(face_directory / "s01/blank.JPG")
    (face_directory / "s01/empty.png").touch()
    (face_directory / "s01/._01.png").touch()
    dataset = open_dataset(face_directory, (128, 128), alignment="mtcnn")
    assert compute_psnr(dataset.all_faces.read_faces(range(3), CPU), orl_faces[:3]).min() > 17
    assert dataset.skipped_counts == {"no face found": 1, "unreadable": 1}


def test_ready_crops_of_any_size_and_mode_are_centre_cropped(tmp_path):
    image = Image.new("L", (178, 218), 0)
    image.paste(200, (0, 15, 178, 203))
    for index, mode in enumerate(("L", "LA", "P", "RGB", "RGBA")):
        image.convert(mode).resize((178 * (index + 1), 218 * (index + 1)), Image.NEAREST).save(
            tmp_path / f"{index}.png"
        )
    image.resize((7, 40)).save(tmp_path / "tiny.png")
    dataset = open_dataset(tmp_path)
    faces = dataset.all_faces
    assert dataset.skipped_counts == {"under 1/4 of image_size": 1}
    assert not faces.has_identities
    torch.testing.assert_close(
        faces.read_faces(range(5), CPU), torch.full((5, 3, 32, 32), 200 / 255), atol=0.02, rtol=0
    )


def test_reference_landmarks_of_ready_crops_are_estimated(tmp_path, orl_faces):
    for index, face in enumerate(orl_faces[::4]):
        Image.fromarray((255 * face[0].roll(10, 1)).byte().numpy()).save(tmp_path / f"{index}.png")
    landmarks = open_dataset(tmp_path, (128, 128)).reference_landmarks
    np.testing.assert_allclose((landmarks - get_reference_landmarks()).mean(0), (10, 0), atol=1.5)


def test_ambiguous_nesting_asks_for_the_depth_and_split_directories_are_kept(face_directory):
    for number, directory in enumerate(sorted(face_directory.iterdir())):
        shutil.move(directory, face_directory / ("test" if number < 2 else "train") / directory.name)
    with pytest.raises(InputError, match=r"data\.subject_depth"):
        open_dataset(face_directory)
    assert get_subjects(open_dataset(face_directory, subject_depth=2), "test") == {"s01", "s02"}
    shutil.copytree(face_directory / "test/s01", face_directory / "train/s01")
    with pytest.raises(InputError, match="'s01' is in both"):
        open_dataset(face_directory, subject_depth=2).get_split("train")


def test_identity_file_names_the_subjects(face_directory, tmp_path):
    (tmp_path / "list.txt").write_text("\n".join(f"s0{index}/01.png {index % 4}" for index in range(1, 9)))
    dataset = open_dataset(face_directory, identity_file=tmp_path / "list.txt")
    assert [record.subject for record in dataset.all_faces.records] == list("12301230")
    assert dataset.skipped_counts == {"no subject": 16}


def test_lfw_lists_define_the_test_split(face_directory):
    (face_directory.parent / "peopleDevTest.txt").write_text("2\ns07\t3\ns08\t3\n")
    (face_directory.parent / "peopleDevTrain.txt").write_text("6\n" + "".join(f"s0{i}\t3\n" for i in range(1, 7)))
    dataset = open_dataset(face_directory, name="lfw")
    assert get_subjects(dataset, "test") == {"s07", "s08"}
    assert [len(get_subjects(dataset, split)) for split in SPLITS] == [5, 1, 2]


@pytest.mark.parametrize("alignment", ["none", "mtcnn"])
def test_real_pairs_are_matched_by_path_and_framed_alike(face_directory, tmp_path, alignment):
    shutil.move(face_directory, tmp_path / "pairs/hr")
    for path in sorted((tmp_path / "pairs/hr").rglob("*.png"))[1:]:
        (tmp_path / "pairs/lr" / path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((23, 28)).save(tmp_path / "pairs/lr" / path.parent.name / f"{path.stem}.bmp")
    landmarks_file = ASSET_DIRECTORY / "orl/landmarks.csv" if alignment == "mtcnn" else None
    dataset = open_dataset(
        tmp_path / "pairs", (64, 64), name="paired", alignment=alignment, landmarks_file=landmarks_file
    )
    lr, hr = dataset.all_faces.read_pairs(range(23), None, 0, CPU)
    assert compute_psnr(lr, resize_bicubic(hr, (16, 16))).mean() > 24
    assert dataset.skipped_counts == {"no low-resolution partner": 1}


def test_subjects_with_a_training_image_are_excluded(orl_dataset):
    faces = orl_dataset.all_faces
    remaining, excluded_count = faces.exclude_seen_subjects(frozenset({faces.records[3].content_hash}))
    assert (len(remaining), excluded_count) == (388, 1)


def test_minimum_quality_drops_blurred_training_faces_only(tmp_path, orl_faces):
    for index, face in enumerate(orl_faces):
        image = Image.fromarray((255 * face[0]).byte().numpy())
        (image.resize((8, 8)).resize((128, 128)) if index % 2 else image).save(tmp_path / f"{index:02}.png")
    dataset = open_dataset(tmp_path, (128, 128), min_quality_score=40)
    assert {int(record.name[:2]) % 2 for record in dataset.get_split("train").records} == {0}
    assert len(dataset.get_split("validation")) == 4
    with pytest.raises(InputError, match="min_quality_score=100 drops every face"):
        open_dataset(tmp_path, (128, 128), min_quality_score=100).get_split("train")
