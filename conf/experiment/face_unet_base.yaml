# @package _global_
# The stage from which both pretrained restorers start. docs/pretrained.md has the commands in order.
defaults:
  - pretraining
  - override /loss: pixel

output_directory: outputs/face_unet_base
augmentation:
  blend_probability: 0.3
optimizer:
  weight_decay: 0.1
trainer:
  max_steps: 26390
