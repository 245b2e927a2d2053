# @package _global_
# The last stage of the pretrained face_unet_blind. docs/pretrained.md has the commands in order.
defaults:
  - face_unet_blind_base
  - override /data: lfw

initial_weights: outputs/face_unet_blind_base
output_directory: null
batch_size: 16
augmentation:
  blend_probability: 0.0
optimizer:
  learning_rate: 1e-4
loss:
  feature_weight: 0.06
  identity_start: 0.0
trainer:
  max_steps: 250
