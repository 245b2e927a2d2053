"""A batched MTCNN cascade (Zhang et al. 2016) over facenet-pytorch's three networks."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from facenet_pytorch import ONet, PNet, RNet
from torch import Tensor, nn
from torchvision.ops import batched_nms

from fsr.devices import CPU

PYRAMID_FACTOR = 0.709
THRESHOLDS = (0.6, 0.7, 0.7)
CROP_BATCH_SIZE = 64


@dataclass(frozen=True)
class Detections:
    """The faces of one image, in its pixel coordinates."""

    boxes: np.ndarray  # (N, 4): left, top, right, bottom
    landmarks: np.ndarray  # (N, 5, 2)
    confidences: np.ndarray  # (N,)

    def __len__(self) -> int:
        return len(self.boxes)


def normalize_pixels(images: Tensor) -> Tensor:
    return (images - 127.5) / 128


def regress_boxes(boxes: Tensor, offsets: Tensor) -> Tensor:
    return boxes + offsets * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)


def make_square(boxes: Tensor) -> Tensor:
    """Return the smallest squares around `boxes`, on whole pixels."""
    centers, radii = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).amax(1, keepdim=True) / 2
    return torch.cat([centers - radii.clamp(min=1), centers + radii.clamp(min=1)], 1).round()


def crop_boxes(integral: Tensor, image_indices: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Area-resample `boxes` to (N, 3, size, size) from (B, H + 1, W + 1, 3) integral images, replicating edges."""
    _, row_count, column_count, _ = integral.shape
    fractions = torch.arange(size + 1, device=boxes.device) / size
    spans = []
    for axis, length in enumerate((column_count - 1, row_count - 1)):
        edges = torch.lerp(boxes[:, axis, None], boxes[:, axis + 2, None], fractions)
        spans.append((edges[:, :-1].floor().clamp(0, length - 1).long(), edges[:, 1:].ceil().clamp(1, length).long()))
    (left, right), (top, bottom) = spans

    def gather_corners(rows: Tensor, columns: Tensor) -> Tensor:
        indices = ((image_indices[:, None] * row_count + rows) * column_count)[:, :, None] + columns[:, None]
        return integral.view(-1, 3).index_select(0, indices.flatten()).view(-1, size, size, 3)

    sums = gather_corners(bottom, right) - gather_corners(top, right)
    sums += gather_corners(top, left) - gather_corners(bottom, left)
    areas = ((bottom - top)[:, :, None] * (right - left)[:, None]).clamp(min=1)
    return (sums / areas[..., None]).permute(0, 3, 1, 2)


def suppress_nested_boxes(boxes: np.ndarray, confidences: np.ndarray) -> list[int]:
    """Return the indices, by falling confidence, of boxes that overlap no better box by 70% of the smaller one."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept: list[int] = []
    for index in np.argsort(-confidences):
        sides = np.minimum(boxes[kept, 2:], boxes[index, 2:]) - np.maximum(boxes[kept, :2], boxes[index, :2])
        if (sides.clip(min=0).prod(1) <= 0.7 * np.minimum(areas[kept], areas[index])).all():
            kept.append(index)
    return kept


class Mtcnn:
    """The networks run channels-last: on a CPU, their largest cost is otherwise max pooling.

    Unlike the original, overlapping boxes are suppressed after regression, which leaves far fewer for the next stage.
    """

    def __init__(self, device: torch.device = CPU) -> None:
        self.device = CPU if device.type == "mps" else device  # MPS lacks adaptive pooling to arbitrary sizes.
        self.proposal_network, self.refinement_network, self.output_network = (
            network.eval().to(self.device, memory_format=torch.channels_last) for network in (PNet(), RNet(), ONet())
        )

    @torch.inference_mode()
    def detect_faces(self, images: Tensor, min_face_size: float = 20) -> list[Detections]:
        """Find the faces of at least `min_face_size` pixels in (B, 3, H, W) uint8 RGB images."""
        images = images.to(self.device).contiguous(memory_format=torch.channels_last)
        boxes, image_indices = self.propose_boxes(normalize_pixels(images.float()), min_face_size)
        # An int32 sum may wrap around, but the differences that crop_boxes takes are still exact.
        integral = F.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 0, 1, 0)).int().contiguous().cumsum_(1).cumsum_(2)

        offsets, scores = self.run_on_boxes(self.refinement_network, 24, integral, image_indices, boxes)
        kept = (scores[:, 1] > THRESHOLDS[1]).nonzero()[:, 0]
        boxes = make_square(regress_boxes(boxes, offsets))
        kept = kept[batched_nms(boxes[kept], scores[kept, 1], image_indices[kept], 0.5)]
        boxes, image_indices = boxes[kept], image_indices[kept]

        faces = self.decode_outputs(boxes, *self.run_on_boxes(self.output_network, 48, integral, image_indices, boxes))
        owners = np.where(faces.confidences > THRESHOLDS[2], image_indices.cpu().numpy(), -1)
        detections = []
        for image_index in range(len(images)):
            rows = np.flatnonzero(owners == image_index)
            rows = rows[suppress_nested_boxes(faces.boxes[rows], faces.confidences[rows])]
            detections.append(Detections(faces.boxes[rows], faces.landmarks[rows], faces.confidences[rows]))
        return detections

    @torch.inference_mode()
    def locate_landmarks(self, crops: Tensor, boxes: Tensor) -> Detections:
        """Run the last stage alone on (N, 3, 48, 48) `crops` in [0, 255], which show the (N, 4) square `boxes`."""
        crops = normalize_pixels(crops.to(self.device).float()).contiguous(memory_format=torch.channels_last)
        return self.decode_outputs(boxes.to(self.device), *self.output_network(crops))

    def propose_boxes(self, images: Tensor, min_face_size: float) -> tuple[Tensor, Tensor]:
        """Return square candidate boxes and the index of each one's image."""
        height, width = images.shape[2:]
        candidates = [images.new_zeros(0, 10)]  # Columns: box, offsets, score, image index.
        scale = 12 / min_face_size
        while min(height, width) * scale >= 12:
            size = (int(height * scale + 1), int(width * scale + 1))
            offsets, scores = self.proposal_network(F.interpolate(images, size, mode="area"))
            indices, rows, columns = (scores[:, 1] >= THRESHOLDS[0]).nonzero().unbind(1)
            corners = 2 * torch.stack([columns, rows], 1)
            boxes, scores = torch.cat([corners, corners + 12], 1) / scale, scores[indices, 1, rows, columns]
            level = torch.cat([boxes, offsets[indices, :, rows, columns], scores[:, None], indices[:, None]], 1)
            candidates.append(level[batched_nms(boxes, scores, indices, 0.5)])
            scale *= PYRAMID_FACTOR
        merged = torch.cat(candidates)
        boxes, image_indices = make_square(regress_boxes(merged[:, :4], merged[:, 4:8])), merged[:, 9].long()
        kept = batched_nms(boxes, merged[:, 8], image_indices, 0.6)
        return boxes[kept], image_indices[kept]

    @staticmethod
    def run_on_boxes(
        network: nn.Module, size: int, integral: Tensor, image_indices: Tensor, boxes: Tensor
    ) -> list[Tensor]:
        outputs = []
        for chunk in zip(image_indices.split(CROP_BATCH_SIZE), boxes.split(CROP_BATCH_SIZE), strict=True):
            crops = normalize_pixels(crop_boxes(integral, *chunk, size))
            # facenet-pytorch's networks cannot reshape an empty batch.
            results = network(crops if len(crops) else crops.new_zeros(1, 3, size, size))
            outputs.append([result[: len(crops)] for result in results])
        return [torch.cat(parts) for parts in zip(*outputs, strict=True)]

    @staticmethod
    def decode_outputs(boxes: Tensor, offsets: Tensor, points: Tensor, scores: Tensor) -> Detections:
        landmarks = boxes[:, None, :2] + points.view(-1, 2, 5).mT * (boxes[:, None, 2:] - boxes[:, None, :2])
        return Detections(*(part.cpu().numpy() for part in (regress_boxes(boxes, offsets), landmarks, scores[:, 1])))
