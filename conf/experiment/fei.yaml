# @package _global_
# The FEI 4× protocol. data.root holds trainingFaces/ and testFaces/.
defaults:
  - override /data: fei
  - override /degradation: fei

scale: 4
image_size: [120, 100]
