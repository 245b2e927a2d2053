"""Print PSNR, mask IoU and rank-1 with a quarter of each LFW probe occluded, for each kind of occluder.

    python scripts/score_occlusion.py LFW_DIRECTORY --recognizers FILE.onnx elastic_graph_matching [--model MODEL]

fuzzy_pca is fitted on the training subjects. MODEL is a network that was trained with scale=1 degradation=occlusion.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fsr.data.dataset import FaceDataset
from fsr.data.settings import DataSettings
from fsr.degradation.base import BicubicDegradation
from fsr.degradation.occlusion import OCCLUDER_KINDS, OcclusionDegradation
from fsr.devices import resolve_device
from fsr.evaluation.evaluator import Evaluator, name_recognizers
from fsr.evaluation.fitting import fit_recognizers, fit_restorer
from fsr.evaluation.protocols import create_protocols
from fsr.metrics.fidelity import compute_psnr, convert_to_scored_luma
from fsr.models.fuzzy_pca import FuzzyPca
from fsr.models.loading import load_model
from fsr.ops.color import quantize_images
from fsr.recognition.registry import create_recognizer

IMAGE_SIZE = (128, 128)
AREA = 0.25


def score_model(evaluator: Evaluator, occlusion: OcclusionDegradation, model: Callable[[Tensor], Tensor]) -> list[str]:
    """Return the cells of PSNR-Y, IoU and each recognizer's rank-1."""
    probes, device, psnr, iou, outputs = evaluator.protocol.probes, evaluator.device, [], [], []
    for indices in probes.iterate_indices(evaluator.batch_size):
        hr, keys = probes.read_faces(indices, device), [probes.records[index].content_hash for index in indices]
        parameters = occlusion.sample_fixed_parameters(keys, 0, device)
        lr = occlusion(hr, parameters)
        outputs.append(quantize_images(model(lr)))
        psnr += compute_psnr(convert_to_scored_luma(outputs[-1]), convert_to_scored_luma(hr)).tolist()
        if isinstance(model, FuzzyPca) and occlusion.probability:
            actual, expected = model.estimate_mask(lr) > 0.5, occlusion.build_masks(parameters)
            iou += ((actual & expected).sum((1, 2, 3)) / (actual | expected).sum((1, 2, 3))).tolist()
    cells = [f"{np.mean(psnr):.2f}" if occlusion.probability else "", f"{np.mean(iou):.3f}" if iou else ""]
    for name, embeddings in evaluator.embed_batches(iter(outputs), len(probes), "probes").items():
        best = np.concatenate(
            [block.argmax(1) for _, block in evaluator.matchers[name].iterate_score_blocks(embeddings)]
        )
        cells.append(f"{100 * np.mean(best == evaluator.protocol.probe_labels):.1f}")
    return cells


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lfw_directory", type=Path)
    parser.add_argument("--recognizers", nargs="+", required=True)
    parser.add_argument("--model")
    parser.add_argument("--model-only", action="store_true", help="leave out the input's and fuzzy_pca's rows")
    parser.add_argument("--kinds", nargs="+", choices=["none", *OCCLUDER_KINDS], default=["none", *OCCLUDER_KINDS])
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    device = resolve_device(arguments.device)
    settings = DataSettings(
        name="lfw", root=arguments.lfw_directory, validation_fraction=0.15, max_probes_per_subject=3
    )
    dataset = FaceDataset(settings, image_size=IMAGE_SIZE, scale=1, device=device)
    recognizers = [create_recognizer(name, dataset.reference_landmarks).to(device) for name in arguments.recognizers]
    fit_recognizers(recognizers, dataset, seed=0, device=device)
    fuzzy_pca, identity = FuzzyPca(scale=1, image_size=IMAGE_SIZE), BicubicDegradation(scale=1, image_size=IMAGE_SIZE)
    fit_restorer(fuzzy_pca.to(device), dataset.get_split("train"), identity.to(device), seed=0, device=device)
    models: dict[str, torch.nn.Module] = {"input": torch.nn.Identity(), "fuzzy_pca": fuzzy_pca}
    models = {} if arguments.model_only else models
    hashes: frozenset[str] = frozenset()
    if arguments.model:
        network = load_model(arguments.model, device)
        models[network.metadata.model["name"]], hashes = network, network.metadata.training_image_hashes
    (protocol,) = create_protocols(dataset, arguments.split, hashes)
    evaluator = Evaluator(protocol, name_recognizers(recognizers), device)
    print(f"{len(protocol.probes)} probes, {len(protocol.gallery_subjects)} gallery subjects\n")
    header = ["Occluder", "Model", "PSNR-Y", "IoU", *(f"Rank-1, {name}" for name in evaluator.recognizers)]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for kind in arguments.kinds:
        choice = {"probability": 0} if kind == "none" else {"kinds": (kind,)}
        occlusion = OcclusionDegradation(scale=1, image_size=IMAGE_SIZE, min_area=AREA, max_area=AREA, **choice)  # type: ignore[arg-type]
        for name, model in models.items():
            print(f"| {' | '.join([kind, name, *score_model(evaluator, occlusion.to(device), model)])} |", flush=True)


if __name__ == "__main__":
    main()
