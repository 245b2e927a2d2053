from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage.data import astronaut
from skimage.metrics import peak_signal_noise_ratio

import fsr
from fsr.devices import CPU
from fsr.inference.fusion.observation import ObservationModel, Optics, sample_image
from fsr.inference.fusion.registration import compute_grid_positions, register_flow, register_similarity
from fsr.inference.fusion.solvers import BTV_SMOOTHING, compute_btv_gradient, list_btv_shifts
from fsr.inference.fusion.stacks import FacePatch, TrackSelection
from fsr.ops.resize import resize_bicubic
from tests.media import add_noise, convert_pixels, read_pixels, write_clip

PHOTO = astronaut()[:256, 96:352]
FACE = np.s_[56:184, 64:192]
GRID = torch.tensor([[[4, 0, 1.5], [0, 4, 1.5]]])


def create_frames(region, factor, count=8):
    """Return noisy downsampled views of PHOTO at sub-pixel shifts. The first has no shift."""
    shifts = np.random.default_rng(0).uniform(-factor / 2, factor / 2, (count, 2)) * (np.arange(count) > 0)[:, None]
    frames = []
    for seed, shift in enumerate(shifts):
        channels = [ndimage.shift(channel, shift, float, mode="nearest") for channel in PHOTO.transpose(2, 0, 1)]
        image = Image.fromarray(np.stack(channels, 2)[region].round().clip(0, 255).astype(np.uint8))
        small = image.resize((image.width // factor, image.height // factor), Image.Resampling.BICUBIC)
        frames.append(add_noise(np.array(small), 2, seed))
    return frames


def save_frames(frames, directory="frames"):
    Path(directory).mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{directory}/{index}.png")
    return directory


def compute_psnr(pixels):
    return peak_signal_noise_ratio(PHOTO[FACE], np.uint8(pixels))


@pytest.fixture(scope="module")
def crops():
    return create_frames(FACE, 4)


@settings(max_examples=10)
@given(st.floats(1, 5), st.sampled_from([0, 0.5]), st.integers(1, 3))
def test_adjoint(scale, blur_sigma, frame_count):
    model = ObservationModel(Optics((24, 20), scale, blur_sigma, CPU), torch.rand(frame_count, 5, 6, 2) * 30 - 3)
    image, frames = torch.randn(1, 3, 24, 20), torch.randn(frame_count, 3, 5, 6)
    expected = (model.apply_forward(image) * frames).sum()
    torch.testing.assert_close((image * model.apply_adjoint(frames)).sum(), expected, atol=1e-4, rtol=1e-4)


def test_the_observation_model_is_the_training_downsampling():
    image = convert_pixels(PHOTO[FACE])[None] / 255
    frames = ObservationModel(Optics((128, 128), 4, 0, CPU), compute_grid_positions(GRID, (32, 32))).apply_forward(
        image
    )
    assert (frames - resize_bicubic(image, (32, 32)))[..., 2:-2, 2:-2].abs().max() < 1.5 / 255


def test_btv_gradient_equals_autograd():
    image, energy = (0.1 * torch.rand(1, 3, 9, 8)).requires_grad_(), 0
    for rows, columns, weight in list_btv_shifts():
        neighbours = torch.nn.functional.pad(image, (2, 2, 2, 2), value=torch.nan).roll((-rows, -columns), (2, 3))
        neighbours = neighbours[..., 2:-2, 2:-2]
        inside = ~neighbours.isnan()
        energy += weight * torch.nn.functional.huber_loss(image[inside], neighbours[inside], "sum", BTV_SMOOTHING)
    torch.testing.assert_close(compute_btv_gradient(image.detach()), torch.autograd.grad(energy, image)[0])


def test_registration_recovers_a_similarity_and_then_a_local_motion():
    template = Optics((128, 128), 4, 0, CPU).filter_image(convert_pixels(PHOTO[FACE])[None] / 255)
    start, masks = compute_grid_positions(GRID, (32, 32)), torch.ones(1, 1, 32, 32)
    moved = compute_grid_positions(torch.tensor([[[4.1, -0.2, 11.0], [0.2, 4.1, -9.0]]]), (32, 32))
    found = register_similarity(template, sample_image(template, moved) + 0.05, masks, start, 4, [2.5, 1, 0])
    assert (found - moved).abs().max() < 0.1
    bent = start + 2 * (-(start - 64).square().sum(3, keepdim=True) / 1500).exp()
    found = register_flow(template, sample_image(template, bent), masks, start, 4)
    assert (found - bent).abs().mean() < (start - bent).abs().mean() / 3


@pytest.mark.parametrize("method", ["ibp", "btv"])
def test_eight_frames_gain_2_db_and_another_scene_costs_little(method, crops, run_fsr):
    options = ("--method", method)
    assert run_fsr("fuse-frames", save_frames(crops), "-o", "all.png", *options).status == 0
    psnr = compute_psnr(read_pixels("all.png"))
    assert psnr > compute_psnr(Image.fromarray(crops[0]).resize((128, 128), Image.Resampling.BICUBIC)) + 2
    mixed = [*crops[:3], astronaut()[256::8, 256::8], *crops[4:]]
    assert "Left out mixed/3.png" in run_fsr("fuse-frames", save_frames(mixed, "mixed"), "-o", "7.png", *options).output
    assert compute_psnr(read_pixels("7.png")) > psnr - 0.3


def test_another_scene_is_never_the_reference(crops, run_fsr):
    directory = save_frames([astronaut()[256::8, 256::8], *crops[:4]])
    assert "Fused 4 frames in the pose of frames/1.png" in run_fsr("fuse-frames", directory, "-o", "face.png").output


def test_a_model_changes_the_result_and_stays_true_to_the_frames(crops, run_fsr, device):
    directory = save_frames(crops[:2])
    run_fsr("fuse-frames", directory, "-o", "plain.png")
    run_fsr("fuse-frames", directory, "-o", "model.png", "--model", "face_unet_blind", "--device", device)
    assert not np.array_equal(read_pixels("model.png"), read_pixels("plain.png"))
    assert compute_psnr(read_pixels("model.png")) > compute_psnr(read_pixels("plain.png")) - 1


@pytest.mark.parametrize("size", [(1, 1), (3, 9)])
def test_flat_and_tiny_frames_stay_flat(size, run_fsr):
    run_fsr("fuse-frames", save_frames([np.full(size, 77, np.uint8)] * 2), "-o", "face.png", "--upscale-factor", 3)
    np.testing.assert_array_equal(Image.open("face.png"), np.full((3 * size[0], 3 * size[1]), 77))


def test_photos_and_each_track_of_a_video_give_an_aligned_face(run_fsr, device):
    frames = create_frames(np.s_[:, :], 4, 6)
    expected = np.array(fsr.align_face(PHOTO))
    photos = [np.pad(frame, ((0, 0), (40 + 3 * index, 40), (0, 0))) for index, frame in enumerate(frames)]
    assert (
        run_fsr("fuse-frames", save_frames(photos), "-o", "photo.png", "--method", "ibp", "--device", device).status
        == 0
    )
    write_clip("clip.mp4", [np.hstack([frame, frame]) for frame in frames])
    assert run_fsr("fuse-frames", "clip.mp4", "-o", "face.png", "--method", "ibp", "--device", device).status == 0
    assert sorted(path.name for path in Path().glob("*.png")) == ["face.png", "face_track2.png", "photo.png"]
    for path in Path().glob("*.png"):
        assert np.corrcoef(read_pixels(path).ravel(), expected.ravel())[0, 1] > 0.9
    Path("face.png").unlink()
    assert "face_track2.png exists" in run_fsr("fuse-frames", "clip.mp4", "-o", "face.png").error_output


def test_a_track_keeps_its_best_nearby_frames():
    selection = TrackSelection(2)
    for index, quality_score in enumerate([90, 1, 1, 1, 1, 60, 1, 70, 1, 1]):
        selection.add_patch(FacePatch(None, None, quality_score, index))
    assert [patch.frame_index for patch in selection.best] == [7, 5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["frames/0.png", "-o", "face.png"], "two or more images"),
        (["frames", "-o", "face.png"], "2.png differs in size"),
        (["frames", "-o", "frames/0.png", "--overwrite"], "never overwritten"),
        (["frames", "-o", "face.txt"], "cannot be written as face.txt"),
    ],
)
def test_bad_inputs_are_explained(arguments, message, crops, run_fsr):
    save_frames([*crops[:2], crops[2][1:]])
    assert message in run_fsr("fuse-frames", *arguments).error_output
