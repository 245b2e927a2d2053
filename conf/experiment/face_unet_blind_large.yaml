# @package _global_
# The stage after face_unet_blind_ssim. docs/pretrained.md has the commands in order.
defaults:
  - face_unet_x8_large
  - override /degradation: blind

initial_weights: outputs/face_unet_blind_ssim
output_directory: outputs/face_unet_blind_large
degradation:
  crop_probability: 0.5
  clean_probability: 0.3
loss:
  grid_weight: 0.7
trainer:
  max_steps: 10000
