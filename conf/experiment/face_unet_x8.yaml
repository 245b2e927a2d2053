# @package _global_
# The recipe of the pretrained face_unet_x8. docs/pretrained.md says how to assemble data.root.
defaults:
  - override /data: pretraining

model:
  widths: [48, 96, 256]
  decoder_depth: 2
  transformer_depth: 7
batch_size: 128
monitor: last
