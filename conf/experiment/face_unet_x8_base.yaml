# @package _global_
# The stage from which face_unet_x8 starts. docs/pretrained.md has the commands in order.
defaults:
  - override /data: lfw
  - override /loss_recognizer: edgeface

initial_weights: outputs/face_unet_base
output_directory: outputs/face_unet_x8_base
monitor: last
optimizer:
  learning_rate: 1.5e-3
  weight_decay: 0.1
loss:
  embedding_weight: 0.022
  grid_weight: 0.0
trainer:
  max_steps: 2800
