# @package _global_
# The stage after face_unet_blind_base. docs/pretrained.md has the commands in order.
defaults:
  - face_unet_x8_ssim
  - override /degradation: blind

initial_weights: outputs/face_unet_blind_base
output_directory: outputs/face_unet_blind_ssim
optimizer:
  learning_rate: 7e-4
trainer:
  max_steps: 480
