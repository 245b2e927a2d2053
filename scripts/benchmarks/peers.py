"""face_unet beside published networks: SPAN, and every `--input peer_NAME=FILE.pt`.

Such a file is a trainable TorchScript module with fsr's calling convention at 8×. For training, `--input lfw=DIR` gives
the data, and FSR_PEER_SECONDS (default 600) the time of each of a peer's three runs.
"""

import copy
import os
import time
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fsr
from benchmarks.harness import Context, Measurement, time_call
from fsr.cli.train import compose_new_config
from fsr.devices import has_fast_bfloat16
from fsr.io.torchscript import load_torchscript
from fsr.metrics.fidelity import compute_psnr, convert_to_scored_luma
from fsr.training.batches import BatchStream
from fsr.training.components import Components, create_components
from fsr.training.optimizer import MuonAdamW
from fsr.training.schedule import Schedule
from fsr.training.settings import OptimizerSettings, parse_settings

PEER_OPTIMIZERS = [OptimizerSettings(name="adamw", learning_rate=rate, weight_decay=0) for rate in (2e-4, 1e-3, 3e-3)]
BATCH_SIZE = 16


def create_peers(context: Context) -> dict[str, nn.Module]:
    from spandrel.architectures.SPAN import SPAN

    files = {name.removeprefix("peer_"): path for name, path in context.inputs.items() if name.startswith("peer_")}
    span = SPAN(num_in_ch=3, num_out_ch=3, upscale=8, norm=False)
    return {"SPAN": span} | {name: load_torchscript(path)[0] for name, path in files.items()}


@torch.no_grad()
def compute_inference_rate(network: Callable[[Tensor], Tensor], batch_size: int, device: torch.device) -> float:
    lr = torch.rand(batch_size, 3, 16, 16, device=device)
    repeat_count = 2 if time_call(lambda: network(lr), 1) > 1 else 10
    return batch_size / time_call(lambda: network(lr), repeat_count, warm_up=False)


def compute_compiled_rate(model: nn.Module, batch_size: int, device: torch.device) -> float:
    """Time `model` as a compiled CUDA graph, whose linear layers use TF32 as every network's convolutions do."""
    torch.set_float32_matmul_precision("high")
    rate = compute_inference_rate(torch.compile(model, mode="reduce-overhead", dynamic=False), batch_size, device)
    torch.set_float32_matmul_precision("highest")
    return rate


def measure_inference(context: Context) -> Iterator[Measurement]:
    device = context.device
    model = fsr.load_model("face_unet_x8", device)
    peers = {name: peer.eval().to(device) for name, peer in create_peers(context).items()}
    for batch_size in (64, 1):
        label = f"`face_unet_x8`, batch {batch_size}"
        rates = {label: compute_inference_rate(model, batch_size, device)}
        if device.type == "cuda":
            rates[f"{label}, compiled"] = compute_compiled_rate(model, batch_size, device)
        for name, peer in peers.items():
            target = "20" if (name, batch_size) == ("SPARNet", 64) else ""
            peer_rate = compute_inference_rate(peer, batch_size, device)
            yield from (Measurement(row, rate, "faces/s", name, peer_rate, target) for row, rate in rates.items())


def train_network(components: Components, network: nn.Module, settings: OptimizerSettings, seconds: float) -> float:
    """Return the validation PSNR after `seconds` of L1 training. Data, precision and schedule are shared."""
    device, synthesis = components.dataset.device, components.step.synthesis
    initial_weights = copy.deepcopy(network.train().to(device).state_dict())  # A copied ScriptModule is not trainable.
    batches = BatchStream(components.dataset.get_split("train"), device, batch_size=BATCH_SIZE, seed=0)
    optimizer = MuonAdamW(network, use_muon=settings.name == "muon", weight_decay=settings.weight_decay)
    schedule, generator, start_time = Schedule(None, seconds), torch.Generator(device), time.monotonic()
    for inputs in batches:
        batch = synthesis(inputs | synthesis.sample_parameters(BATCH_SIZE, generator))
        with torch.autocast(device.type, torch.bfloat16, has_fast_bfloat16(device)):
            loss = F.l1_loss(network(batch.lr).float(), batch.hr)
        optimizer.learning_rate.fill_(settings.learning_rate * schedule.learning_rate_factor)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.elapsed_seconds = time.monotonic() - start_time
        if schedule.progress >= 1:
            break
    faces, scores = components.dataset.get_split("validation"), list[Tensor]()
    with torch.no_grad():
        for start in range(0, len(faces), 8 * BATCH_SIZE):  # An eighth of the faces.
            lr, hr = faces.read_pairs(range(start, len(faces))[:BATCH_SIZE], components.degradation, 0, device)
            scores.append(compute_psnr(convert_to_scored_luma(network.eval()(lr)), convert_to_scored_luma(hr)))
    network.load_state_dict(initial_weights)
    return torch.cat(scores).nan_to_num().mean().item()


def measure_training(context: Context) -> Iterator[Measurement]:
    overrides = ["data=lfw", f"data.root={context.get_input('lfw')}", "loss=pixel"]
    settings = parse_settings(compose_new_config(overrides, None))
    components = create_components(settings, context.device, None)
    components.step.to(context.device)
    seconds = float(os.environ.get("FSR_PEER_SECONDS", "600"))
    psnr = train_network(components, components.step.restorer, settings.optimizer, seconds / 5)
    for name, peer in create_peers(context).items():
        peer_psnr, rate = max(
            (train_network(components, peer, optimizer, seconds), optimizer.learning_rate)
            for optimizer in PEER_OPTIMIZERS
        )
        label = f"{name} after {seconds:g} s, Adam at {rate:g}"
        yield Measurement(f"`face_unet` after {seconds / 5:g} s of training", psnr, "dB", label, peer_psnr, "1")
