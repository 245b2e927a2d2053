# @package _global_
# The papers' 8× table: ready crops, bicubic downsampling, and every image of each test set scored on luma.
# Add data.root=DIR data.test_roots.celeba=DIR data.test_roots.helen=DIR
defaults:
  - override /data: image_directory
  - override /degradation: bicubic

scale: 8
image_size: 128

data:
  alignment: none
  subject_depth: 0
  validation_fraction: 0.01
  terms: "CelebA: non-commercial research only"
