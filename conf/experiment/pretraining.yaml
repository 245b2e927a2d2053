# @package _global_
# A 5.5M-parameter face_unet for the large training set, on a GPU. docs/pretrained.md says how to assemble data.root.
defaults:
  - override /data: pretraining

model:
  widths: [48, 96, 256]
  decoder_depth: 2
  transformer_depth: 7
batch_size: 128
monitor: last
