# @package _global_
# The stage from which both pretrained restorers start. docs/pretrained.md has the commands in order.
defaults:
  - override /data: pretraining
  - override /loss: pixel

initial_weights: outputs/face_unet_lfw
output_directory: outputs/face_unet_base
batch_size: 32
monitor: last
augmentation:
  blend_probability: 0.0
optimizer:
  learning_rate: 2e-3
  weight_decay: 0.05
trainer:
  max_steps: 3020
