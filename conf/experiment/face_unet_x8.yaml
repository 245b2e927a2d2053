# @package _global_
# The recipe of the pretrained face_unet_x8. It needs data.root=LFW_DIRECTORY.
defaults:
  - override /data: lfw

augmentation:
  blend_probability: 0.3
optimizer:
  weight_decay: 0.05
loss:
  pixel_function: l1
  ssim_weight: 0.02
  embedding_weight: 0.025
trainer:
  max_steps: 5000
