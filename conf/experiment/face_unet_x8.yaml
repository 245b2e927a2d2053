# @package _global_
# The recipe of the pretrained face_unet_x8. It needs data.root=LFW_DIRECTORY.
defaults:
  - override /data: lfw

trainer:
  max_steps: 5000
