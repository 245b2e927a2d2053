# @package _global_
# The last stage of the pretrained face_unet_blind. docs/pretrained.md has the commands in order.
defaults:
  - face_unet_blind_smooth
  - override /data: lfw

initial_weights: outputs/face_unet_blind_smooth
output_directory: null
seed: 0
batch_size: 16
augmentation:
  blend_probability: 0.0
optimizer:
  learning_rate: 1e-4
loss:
  embedding_weight: 0.05
  feature_weight: 0.06
  gradient_sigma: 0.0
trainer:
  max_steps: 250
