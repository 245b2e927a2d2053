# @package _global_
# The recipe of the pretrained face_unet_blind. It needs data.root=LFW_DIRECTORY.
defaults:
  - override /data: lfw
  - override /degradation: blind

initial_weights: face_unet_x8
monitor: last
augmentation:
  blend_probability: 0.3
optimizer:
  learning_rate: 1.5e-3
  weight_decay: 0.05
loss:
  pixel_function: l1
  ssim_weight: 0.02
  embedding_weight: 0.02
  identity_start: 0.5
trainer:
  max_steps: 1600
  validation_count: 1
