"""A batched MTCNN cascade (Zhang et al. 2016) over facenet-pytorch's three networks."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from facenet_pytorch import ONet, PNet, RNet
from torch import Tensor, nn
from torchvision.ops import batched_nms

from fsr.devices import CPU
from fsr.faces.detections import Detections, suppress_nested_boxes

PYRAMID_FACTOR = 0.709
THRESHOLDS = (0.6, 0.7, 0.7)
CROP_BATCH_SIZE = 64
WINDOW_SIZE = 12  # P-Net's receptive field, which moves by 2 pixels.
PROPOSAL_BLOCK_SIZE = 320  # P-Net runs on blocks of this side, whose activations fit a CPU's cache.
SUPPRESSION_CELL_SIZE = 2048  # Suppression is quadratic, so candidates compete only within a cell of this side.

Pyramid = Iterable[tuple[Tensor, float]]  # (B, 3, h, w) images in [0, 255], and their scale.
CropFunction = Callable[[Tensor, Tensor, Tensor, int], Tensor]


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


def crop_boxes_smoothly(integral: Tensor, image_indices: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Like `crop_boxes`, without the blocks that area resampling leaves in a small box, for which O-Net rejects it."""
    crops = crop_boxes(integral, image_indices, boxes, size)
    is_upsampled = boxes[:, 2] - boxes[:, 0] < size
    crops[is_upsampled] = F.avg_pool2d(crops[is_upsampled], 3, 1, 1, count_include_pad=False)
    return crops


def suppress_overlapping_boxes(boxes: Tensor, scores: Tensor, image_indices: Tensor, max_overlap: float) -> Tensor:
    """Return the indices that survive non-maximum suppression within each image, by falling score."""
    cells = (boxes[:, :2] / SUPPRESSION_CELL_SIZE).long()
    groups = ((image_indices << 40) + (cells[:, 0] << 20) + cells[:, 1]).unique(return_inverse=True)[1]
    return batched_nms(boxes, scores, groups, max_overlap)


def list_pyramid_scales(images: Tensor, min_face_size: float, factor: float = PYRAMID_FACTOR) -> list[float]:
    scales, scale = [], WINDOW_SIZE / min_face_size
    while min(images.shape[2:]) * scale >= WINDOW_SIZE:
        scales.append(scale)
        scale *= factor
    return scales


def pool_pairs(features: Tensor) -> Tensor:
    """Return the 2×2 maxima, overwriting `features`. `max_pool2d` also finds their indices, at five times the cost."""
    for _ in range(2):
        even, odd = features[:, :, ::2], features[:, :, 1::2]
        even[:, :, : odd.shape[2]].clamp_(min=odd)
        features = even.mT
    return features.contiguous(memory_format=torch.channels_last)


class Mtcnn:
    """The networks run channels-last: on a CPU, their largest cost is otherwise max pooling.

    Unlike the original, overlapping boxes are suppressed after regression, which leaves far fewer for the next stage.
    """

    def __init__(self, device: torch.device = CPU) -> None:
        self.device = CPU if device.type == "mps" else device  # MPS lacks adaptive pooling to arbitrary sizes.
        self.proposal_network, self.refinement_network, self.output_network = (
            network.eval().to(self.device, memory_format=torch.channels_last) for network in (PNet(), RNet(), ONet())
        )
        # P-Net's first layer has too few channels to fill a vector register.
        self.proposal_network.conv1.to(memory_format=torch.contiguous_format)

    @torch.inference_mode()
    def detect_faces(self, images: Tensor, min_face_size: float = 20) -> list[Detections]:
        """Find the faces of at least `min_face_size` pixels in (B, 3, H, W) uint8 RGB images."""
        images = images.to(self.device).contiguous(memory_format=torch.channels_last)
        pixels, (height, width) = images.float(), images.shape[2:]
        pyramid = (
            (F.interpolate(pixels, (int(height * scale + 1), int(width * scale + 1)), mode="area"), scale)
            for scale in list_pyramid_scales(images, min_face_size)
        )
        return self.run_cascade(images, pyramid, crop_boxes, THRESHOLDS[2])

    @torch.inference_mode()
    def run_cascade(
        self, images: Tensor, pyramid: Pyramid, crop_function: CropFunction, min_confidence: float
    ) -> list[Detections]:
        """Find the faces that are about WINDOW_SIZE pixels in a level of `pyramid`. `images` are on `self.device`."""
        boxes, image_indices = self.propose_boxes(pyramid)
        # An int32 sum may wrap around, but the differences that crop_boxes takes are still exact.
        integral = F.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 0, 1, 0)).int().contiguous().cumsum_(1).cumsum_(2)
        cut_crops = partial(crop_function, integral)

        offsets, scores = self.run_on_boxes(self.refinement_network, 24, cut_crops, image_indices, boxes)
        kept = (scores[:, 1] > THRESHOLDS[1]).nonzero()[:, 0]
        boxes = make_square(regress_boxes(boxes, offsets))
        kept = kept[suppress_overlapping_boxes(boxes[kept], scores[kept, 1], image_indices[kept], 0.5)]
        boxes, image_indices = boxes[kept], image_indices[kept]

        faces = self.decode_outputs(boxes, *self.run_on_boxes(self.output_network, 48, cut_crops, image_indices, boxes))
        owners = np.where(faces.confidences > min_confidence, image_indices.cpu().numpy(), -1)
        detections = []
        for image_index in range(len(images)):
            rows = np.flatnonzero(owners == image_index)
            rows = rows[suppress_nested_boxes(faces.boxes[rows], faces.confidences[rows])]
            detections.append(faces.select_faces(rows))
        return detections

    @torch.inference_mode()
    def locate_landmarks(self, crops: Tensor, boxes: Tensor) -> Detections:
        """Run the last stage alone on (N, 3, 48, 48) `crops` in [0, 255], which show the (N, 4) square `boxes`."""
        crops = normalize_pixels(crops.to(self.device).float()).contiguous(memory_format=torch.channels_last)
        return self.decode_outputs(boxes.to(self.device), *self.output_network(crops))

    def score_windows(self, images: Tensor) -> Iterator[Tensor]:
        """Yield a row for each window that P-Net accepts: left, top, four box offsets, score and image index."""
        network = self.proposal_network
        # Of two classes, the softmax is the sigmoid of the difference.
        score_weight, score_bias = (part.diff(dim=0).flatten() for part in network.conv4_1.parameters())
        stride = PROPOSAL_BLOCK_SIZE if self.device.type == "cpu" else 8 * PROPOSAL_BLOCK_SIZE
        overlap, (image_count, _, height, width) = WINDOW_SIZE - 2, images.shape
        batch_size = max(1, stride**2 // (height * width))
        for first_index, top, left in product(
            range(0, image_count, batch_size), range(0, height - overlap, stride), range(0, width - overlap, stride)
        ):
            block = images[first_index : first_index + batch_size, :, top:, left:]
            pixels = block[:, :, : stride + overlap, : stride + overlap].contiguous().float()
            features = pool_pairs(network.prelu1(network.conv1(normalize_pixels(pixels))))
            features = network.prelu3(network.conv3(network.prelu2(network.conv2(features)))).permute(0, 2, 3, 1)
            scores = (features @ score_weight + score_bias).sigmoid()
            indices, rows, columns = cells = (scores >= THRESHOLDS[0]).nonzero(as_tuple=True)
            offsets = F.linear(features[cells], network.conv4_2.weight.flatten(1), network.conv4_2.bias)
            corners = torch.stack([2 * columns + left, 2 * rows + top], 1)
            yield torch.cat([corners, offsets, scores[cells][:, None], indices[:, None] + first_index], 1)

    def propose_boxes(self, pyramid: Pyramid) -> tuple[Tensor, Tensor]:
        """Return square candidate boxes and the index of each one's image."""
        candidates = [torch.zeros(0, 10, device=self.device)]  # Columns: box, offsets, score, image index.
        for images, scale in pyramid:
            windows = torch.cat(list(self.score_windows(images)))
            boxes = torch.cat([windows[:, :2], windows[:, :2] + WINDOW_SIZE], 1) / scale
            kept = suppress_overlapping_boxes(boxes, windows[:, 6], windows[:, 7].long(), 0.5)
            candidates.append(torch.cat([boxes, windows[:, 2:]], 1)[kept])
        merged = torch.cat(candidates)
        boxes, image_indices = make_square(regress_boxes(merged[:, :4], merged[:, 4:8])), merged[:, 9].long()
        kept = suppress_overlapping_boxes(boxes, merged[:, 8], image_indices, 0.6)
        return boxes[kept], image_indices[kept]

    @staticmethod
    def run_on_boxes(
        network: nn.Module, size: int, cut_crops: Callable[..., Tensor], image_indices: Tensor, boxes: Tensor
    ) -> list[Tensor]:
        outputs = []
        for chunk in zip(image_indices.split(CROP_BATCH_SIZE), boxes.split(CROP_BATCH_SIZE), strict=True):
            crops = normalize_pixels(cut_crops(*chunk, size))
            # facenet-pytorch's networks cannot reshape an empty batch.
            results = network(crops if len(crops) else crops.new_zeros(1, 3, size, size))
            outputs.append([result[: len(crops)] for result in results])
        return [torch.cat(parts) for parts in zip(*outputs, strict=True)]

    @staticmethod
    def decode_outputs(boxes: Tensor, offsets: Tensor, points: Tensor, scores: Tensor) -> Detections:
        landmarks = boxes[:, None, :2] + points.view(-1, 2, 5).mT * (boxes[:, None, 2:] - boxes[:, None, :2])
        return Detections(*(part.cpu().numpy() for part in (regress_boxes(boxes, offsets), landmarks, scores[:, 1])))
