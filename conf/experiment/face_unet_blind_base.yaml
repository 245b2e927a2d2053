# @package _global_
# The first stage of the pretrained face_unet_blind. docs/pretrained.md has the commands in order.
defaults:
  - face_unet_x8
  - override /degradation: blind

output_directory: outputs/face_unet_blind_base
degradation:
  crop_probability: 0.5
  clean_probability: 0.3
loss:
  identity_start: 0.25
trainer:
  max_steps: 18604
