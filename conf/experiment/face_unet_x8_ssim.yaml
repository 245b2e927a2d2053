# @package _global_
# The stage after face_unet_x8_base. docs/pretrained.md has the commands in order.
defaults:
  - override /data: lfw
  - override /loss_recognizer: edgeface

initial_weights: outputs/face_unet_x8_base
output_directory: outputs/face_unet_x8_ssim
monitor: last
augmentation:
  blend_probability: 0.0
optimizer:
  learning_rate: 4e-4
  weight_decay: 0.05
loss:
  pixel_function: l1
  ssim_weight: 0.04
  embedding_weight: 0.025
  grid_weight: 0.0
  extra_recognizers: [compact]
trainer:
  max_steps: 300
