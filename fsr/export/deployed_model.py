"""The module in a TorchScript export."""

import torch
from torch import Tensor, nn

from fsr.faces.cropping import crop_face, estimate_face_matrices
from fsr.io.torchscript import export_method
from fsr.models.restoration_model import RestorationModel
from fsr.ops.color import quantize_images
from fsr.ops.resize import resize_bicubic


class DeployedModel(nn.Module):
    """A model that also aligns, for a service that has images and landmarks rather than aligned crops."""

    reference_landmarks: Tensor

    def __init__(self, model: RestorationModel) -> None:
        super().__init__()
        self.model = model
        self.image_size = model.metadata.image_size
        self.register_buffer("reference_landmarks", torch.tensor(model.metadata.reference_landmarks))

    def forward(self, lr: Tensor) -> Tensor:
        return self.model(lr)

    def restore_crops(self, crops: Tensor) -> Tensor:
        """Restore aligned (N, 3, H, W) crops of `image_size`, which a fixed-scale model takes downsampled."""
        if not self.model.takes_any_size:
            crops = quantize_images(resize_bicubic(crops, (self.model.input_height, self.model.input_width)))
        return self.model(crops)

    @export_method
    def align_and_restore(self, image: Tensor, landmarks: Tensor) -> Tensor:
        """Map a (3, H, W) RGB image, uint8 or float in [0, 1], and (N, 5, 2) or (5, 2) landmarks to N faces."""
        if image.dim() == 4 and image.shape[0] == 1:
            image = image[0]
        if landmarks.dim() == 2:
            landmarks = landmarks[None]
        if image.dim() != 3 or image.shape[0] != 3:
            raise ValueError(f"Expected an RGB image of shape (3, H, W); got shape {list(image.shape)}.")
        if landmarks.dim() != 3 or landmarks.shape[1] != 5 or landmarks.shape[2] != 2:
            raise ValueError(f"Expected landmarks of shape (N, 5, 2); got shape {list(landmarks.shape)}.")
        if not bool(landmarks.isfinite().all()):
            raise ValueError("Expected finite landmarks; got NaN or infinity.")
        if landmarks.shape[0] == 0:
            return self.reference_landmarks.new_zeros([0, 3, self.image_size[0], self.image_size[1]])
        matrices: list[list[list[float]]] = estimate_face_matrices(
            self.reference_landmarks, landmarks.to(self.reference_landmarks)
        ).tolist()
        return self.restore_crops(torch.cat([crop_face(image, matrix, self.image_size) for matrix in matrices]))
