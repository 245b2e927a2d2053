"""Training through `train.py`, beside plain PyTorch loops; the degradation, beside kornia's modules."""

import io
import itertools
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import kornia.augmentation as K
import numpy as np
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from benchmarks.harness import Context, Measurement, MissingInputError, run_python, time_call
from fsr.cli.train import compose_new_config
from fsr.degradation.realistic import RealisticDegradation
from fsr.devices import CPU, has_fast_bfloat16
from fsr.io.images import convert_to_tensor, list_files
from fsr.losses.base import LossBatch
from fsr.paths import ASSET_DIRECTORY
from fsr.training.components import create_components
from fsr.training.optimizer import MuonAdamW
from fsr.training.settings import parse_settings

TRAIN_SCRIPT = Path(__file__).resolve().parents[2] / "train.py"
LARGE_NETWORK = ("model.widths=[48,96,256]", "model.decoder_depth=2", "model.transformer_depth=7", "batch_size=128")
SHORT_RUN = ("trainer.max_time=0:0:0:9",)
COMPILED_RUN = ("trainer.compile=true", "trainer.max_steps=1500")  # As a run of 4 minutes or more is by default.


class PillowPairs(Dataset):
    """The conventional pipeline: each worker decodes, mirrors and downsamples one image at a time."""

    def __init__(self) -> None:
        root = ASSET_DIRECTORY / "orl"
        self.files = [(root / name).read_bytes() for name in list_files(root)]

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        hr = Image.open(io.BytesIO(self.files[index % len(self.files)])).convert("RGB").resize((128, 128))
        hr = hr.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if np.random.random() < 0.5 else hr
        return convert_to_tensor(hr.resize((16, 16))) / 255, convert_to_tensor(hr) / 255


def run_training(context: Context, name: str, overrides: Sequence[str]) -> tuple[float, float]:
    """Return the median image rate of a run, and its median share of time spent waiting for data."""
    directory = context.work_directory / name
    common = ("trainer.validation_count=1", "loss.identity_start=0", f"device={context.device}")
    run_python(TRAIN_SCRIPT, *overrides, *common, f"output_directory={directory}")
    events = EventAccumulator(str(directory)).Reload()
    rates, waits = (
        [one.value for one in events.Scalars(f"speed/{tag}")[1:]] for tag in ("images_per_second", "data_wait_share")
    )
    return statistics.median(rates), statistics.median(waits)


def run_plain_loop(
    overrides: Sequence[str], batches: Iterable[Sequence[Tensor]], device: torch.device, step_count: int
) -> float:
    """Return the image rate of an eager loop over the same network, loss and optimizer. A GPU runs it in float32."""
    settings = parse_settings(compose_new_config(overrides, None))
    step = create_components(settings, CPU, None).step.to(device)
    step.restorer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = MuonAdamW(step.restorer, use_muon=True, weight_decay=settings.optimizer.weight_decay)
    optimizer.learning_rate.fill_(1e-3)
    iterator, image_counts = iter(batches), []

    def take_steps() -> None:
        for pair in itertools.islice(iterator, step_count):
            lr, hr = (images.to(device, non_blocking=True) for images in pair)
            subject_indices = torch.arange(len(hr), device=device)[:, None].expand(-1, 2)
            with torch.autocast("cpu", torch.bfloat16, device == CPU and has_fast_bfloat16(CPU)):
                loss = step.objective(step.restorer(lr), LossBatch(lr, hr, subject_indices))["total"]
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            image_counts.append(len(hr))

    seconds = statistics.median([time_call(take_steps, 1, warm_up=index == 0) for index in range(3)])
    return step_count * image_counts[0] / seconds


def measure_gpu_training(context: Context) -> Iterator[Measurement]:
    if context.device.type != "cuda":
        raise MissingInputError("needs a GPU")
    for name, overrides, batch_size, run_overrides in (
        ("default network", (), 16, SHORT_RUN),
        ("pretrained network", LARGE_NETWORK, 128, SHORT_RUN),
        ("pretrained network, compiled", LARGE_NETWORK, 128, COMPILED_RUN),
    ):
        loader = DataLoader(PillowPairs(), batch_size, num_workers=8, pin_memory=True)
        peer_rate = run_plain_loop(overrides, loader, context.device, 30)
        rate, wait_share = run_training(context, name, (*overrides, *run_overrides))
        label = f"Training, {name}, batch {batch_size}"
        yield Measurement(label, rate, "images/s", "eager float32, Pillow in 8 workers", peer_rate, "3")
        yield Measurement(f"{label}: waiting for data", 100 * wait_share, "%", target="under 5%")


def measure_cpu_training(context: Context) -> Iterator[Measurement]:
    if context.device != CPU:
        raise MissingInputError("needs --device cpu")
    batch = next(iter(DataLoader(PillowPairs(), 16)))
    peer_rate = run_plain_loop((), itertools.repeat(batch), CPU, 10)
    rate, _ = run_training(context, "run", ["trainer.max_time=0:0:0:16"])
    yield Measurement("Training step, batch 16", rate, "images/s", "bare loop, batch ready", peer_rate, "0.9")


def compare_degradations(batch_size: int, device: torch.device) -> Measurement:
    degradation = RealisticDegradation(scale=8, image_size=(128, 128)).to(device)
    stock = torch.nn.Sequential(  # The same steps, ranges and probabilities.
        K.RandomGaussianBlur(25, (0.1, 4.8), p=0.64),
        K.RandomMotionBlur((3, 21), 180.0, 0.0, border_type="replicate", p=0.16),
        K.RandomAffine(0, (0.8 / 128, 0.8 / 128), padding_mode="border", p=1),
        K.Resize((16, 16), resample="bicubic", antialias=True),
        K.RandomGaussianNoise(std=4 / 255, p=0.8),
        torch.nn.Hardtanh(0, 1),
        K.RandomJPEG((40.0, 98.0), p=0.8),
    ).to(device)
    hr, generator = torch.rand(batch_size, 3, 128, 128, device=device), torch.Generator(device)
    seconds = time_call(
        lambda: [degradation(hr, degradation.sample_parameters(batch_size, generator)) for _ in range(10)]
    )
    peer_seconds = time_call(lambda: [stock(hr) for _ in range(10)])
    rates = (10 * batch_size / seconds, 10 * batch_size / peer_seconds)
    return Measurement(
        f"`degradation=realistic`, batch {batch_size}", rates[0], "images/s", "kornia.augmentation", rates[1], "2"
    )


def measure_degradation(context: Context) -> Iterator[Measurement]:
    return (compare_degradations(batch_size, context.device) for batch_size in (16, 128))


def measure_start_up(context: Context) -> Iterator[Measurement]:
    peer_seconds = time_call(lambda: run_python("-c", "import torch"), 2)
    yield Measurement(
        "`fsr --help`",
        time_call(lambda: run_python("-m", "fsr", "--help")),
        "s",
        "import torch",
        peer_seconds,
        "at most 0.2",
    )
    start_time = time.perf_counter()
    run_python(
        TRAIN_SCRIPT, "trainer.max_steps=1", f"device={context.device}", f"output_directory={context.work_directory}"
    )
    yield Measurement(
        "`train.py`, one step, with preprocessing, export and scoring", time.perf_counter() - start_time, "s"
    )
