# @package _global_
# The second stage of face_unet_blind, which removes the first's texture. docs/pretrained.md has the commands in order.
defaults:
  - face_unet_blind_base

initial_weights: outputs/face_unet_blind_base
output_directory: outputs/face_unet_blind_smooth
seed: 1
batch_size: 256
degradation:
  clean_probability: 0.15
loss:
  embedding_weight: 0.085
  feature_weight: 0.05
  gradient_sigma: 2
  identity_start: 0.0
trainer:
  max_steps: 24003
