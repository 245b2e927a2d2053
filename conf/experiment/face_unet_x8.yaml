# @package _global_
# The pretrained face_unet_x8, after face_unet_base. docs/pretrained.md has the commands in order.
defaults:
  - pretraining

initial_weights: outputs/face_unet_base
augmentation:
  blend_probability: 0.3
optimizer:
  learning_rate: 1.5e-3
  weight_decay: 0.1
loss:
  embedding_weight: 0.035
  pattern_weight: 1.0
  extra_recognizers: [edgeface]
trainer:
  max_steps: 22211
