defaults:
  - common
  - _self_
  - model: face_unet
  - data: orl
  - degradation: bicubic
  - augmentation: standard
  - loss: identity
  - loss_recognizer: compact
  - evaluation_recognizer: auto
  - optimizer: muon
  - experiment: null

batch_size: 16 # on each device
monitor: loss # or psnr, ssim, rank1, last
ema_decay: null
initial_weights: null
resume_from: null

trainer:
  max_steps: null
  max_time: null # DD:HH:MM:SS
  devices: 1
  num_nodes: 1
  validation_count: 5 # spread evenly over the run
  precision: auto # or bf16, float32
  compile: auto # or true, false
  cuda_graphs: true
  checkpoint_seconds: 30
