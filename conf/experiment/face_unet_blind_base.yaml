# @package _global_
# The stage from which face_unet_blind starts. docs/pretrained.md has the commands in order.
defaults:
  - override /data: pretraining
  - override /degradation: blind
  - override /loss_recognizer: edgeface

initial_weights: outputs/face_unet_base
output_directory: outputs/face_unet_blind_base
monitor: last
augmentation:
  blend_probability: 0.0
optimizer:
  learning_rate: 2e-3
  weight_decay: 0.05
loss:
  embedding_weight: 0.018
  identity_start: 0.5
  grid_weight: 0.0
trainer:
  max_steps: 5600
