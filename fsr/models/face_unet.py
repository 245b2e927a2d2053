"""The default restorer: convolutions at 1/4 and 1/8 of the face's size, around a transformer at 1/16."""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from fsr.models.base import Restorer
from fsr.ops.resize import Size

TOKEN_SIZE = 16
HEAD_WIDTH = 32


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv2(F.silu(self.conv1(features)))


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.head_count = max(1, width // HEAD_WIDTH)
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * self.head_count * HEAD_WIDTH)
        self.projection = nn.Linear(self.head_count * HEAD_WIDTH, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.GELU(), nn.Linear(3 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(tokens)).unflatten(2, (3, self.head_count, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()  # Each (B, heads, tokens, HEAD_WIDTH)
        tokens = tokens + self.projection(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


def stack_residual_blocks(width: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*[ResidualBlock(width) for _ in range(depth)])


class FaceUNet(Restorer):
    """Predicts a residual over bicubic upsampling, so the same weights fit every scale.

    Faces are aligned, so each token has a learned position embedding. Names end in their level's stride.
    Outside training, `mirror_ensemble` averages the predictions for a face and for its mirror image.
    """

    supports_any_size: ClassVar[bool] = True

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 64, 128),
        encoder_depth: NonNegativeInt = 1,
        decoder_depth: NonNegativeInt = 1,
        transformer_depth: NonNegativeInt = 5,
        mirror_ensemble: bool = False,
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.mirror_ensemble = mirror_ensemble
        width4, width8, width16 = widths
        height, width = image_size
        self.padding = [0, -width % TOKEN_SIZE, 0, -height % TOKEN_SIZE]
        self.token_grid = (math.ceil(height / TOKEN_SIZE), math.ceil(width / TOKEN_SIZE))
        self.encoder4 = nn.Sequential(
            nn.Conv2d(3, width4, 8, 4, padding=2), stack_residual_blocks(width4, encoder_depth)
        )
        self.encoder8 = nn.Sequential(nn.Conv2d(width4, width8, 2, 2), stack_residual_blocks(width8, encoder_depth))
        self.encoder16 = nn.Conv2d(width8, width16, 2, 2)
        self.position_embedding = nn.Parameter(0.1 * torch.randn(math.prod(self.token_grid), width16))
        blocks = [TransformerBlock(width16) for _ in range(transformer_depth)]
        self.transformer = nn.Sequential(*blocks, nn.LayerNorm(width16))
        self.upsample8 = nn.ConvTranspose2d(width16, width8, 2, 2)
        self.decoder8 = stack_residual_blocks(width8, decoder_depth)
        self.upsample4 = nn.ConvTranspose2d(width8, width4, 2, 2)
        self.decoder4 = stack_residual_blocks(width4, decoder_depth)
        self.upsample2 = nn.Sequential(nn.Conv2d(width4, 64, 3, padding=1), nn.PixelShuffle(2), nn.SiLU())
        self.head = nn.Conv2d(16, 12, 3, padding=1, bias=False)
        nn.init.zeros_(self.head.weight)

    def predict_residual(self, upsampled: Tensor) -> Tensor:
        padded = F.pad(upsampled, self.padding, "replicate").contiguous(memory_format=torch.channels_last)
        features4 = self.encoder4(4 * padded - 2)
        features8 = self.encoder8(features4)
        tokens = self.encoder16(features8).flatten(2).transpose(1, 2) + self.position_embedding
        features16 = self.transformer(tokens).unflatten(1, self.token_grid).permute(0, 3, 1, 2)
        features8 = self.decoder8(features8 + self.upsample8(features16))
        features4 = self.decoder4(features4 + self.upsample4(features8))
        residual = F.pixel_shuffle(self.head(self.upsample2(features4)), 2)
        return 0.1 * residual[:, :, : self.image_size[0], : self.image_size[1]].float()

    def forward(self, lr: Tensor) -> Tensor:
        # This kernel is that of a bicubic warp, by which a face also reaches `image_size` straight from a photo.
        upsampled = F.interpolate(lr, list(self.image_size), mode="bicubic")
        if self.training or not self.mirror_ensemble:
            return upsampled + self.predict_residual(upsampled)
        residuals = self.predict_residual(torch.cat([upsampled, upsampled.flip(3)])).unflatten(0, (2, -1))
        return upsampled + (residuals[0] + residuals[1].flip(3)) / 2
