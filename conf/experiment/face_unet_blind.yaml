# @package _global_
# The last stage of the pretrained face_unet_blind. docs/pretrained.md has the commands in order.
defaults:
  - face_unet_x8
  - override /degradation: blind

initial_weights: outputs/face_unet_blind_large
model:
  mirror_ensemble: false
degradation:
  crop_probability: 0.5
  clean_probability: 0.3
loss:
  feature_weight: 0.06
  pattern_weight: 1.5
trainer:
  max_steps: 1500
