# @package _global_
# The last stage of the pretrained face_unet_blind. docs/pretrained.md has the commands in order.
defaults:
  - face_unet_x8_ssim
  - override /degradation: blind

initial_weights: outputs/face_unet_blind_base
output_directory: null
optimizer:
  learning_rate: 7e-4
trainer:
  max_steps: 480
