# @package _global_
# The pretrained face_unet_blind, after face_unet_base. docs/pretrained.md has the commands in order.
defaults:
  - face_unet_x8
  - override /degradation: blind

degradation:
  crop_probability: 0.5
  clean_probability: 0.3
loss:
  identity_start: 0.25
trainer:
  max_steps: 18604
