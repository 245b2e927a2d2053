# @package _global_
# The last stage of the pretrained face_unet_x8. docs/pretrained.md has the commands in order.
defaults:
  - override /data: lfw
  - override /loss_recognizer: edgeface

initial_weights: outputs/face_unet_x8_large
monitor: last
model:
  mirror_ensemble: true
augmentation:
  blend_probability: 0.0
optimizer:
  learning_rate: 8e-4
  weight_decay: 0.05
loss:
  embedding_weight: 0.025
  extra_recognizers: [compact]
trainer:
  max_steps: 1300
