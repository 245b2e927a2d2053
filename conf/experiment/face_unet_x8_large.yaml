# @package _global_
# The stage after face_unet_x8_ssim. docs/pretrained.md has the commands in order.
defaults:
  - override /data: pretraining
  - override /loss_recognizer: edgeface

initial_weights: outputs/face_unet_x8_ssim
output_directory: outputs/face_unet_x8_large
monitor: last
augmentation:
  blend_probability: 0.0
optimizer:
  learning_rate: 1.5e-3
  weight_decay: 0.05
loss:
  embedding_weight: 0.022
  grid_weight: 0.0
trainer:
  max_steps: 5000
