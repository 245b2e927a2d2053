defaults:
  - common
  - _self_
  - model: null # a method to fit and score beside `models`, with overrides of its own
  - data: orl
  - degradation: bicubic
  - evaluation_recognizer: auto
  - experiment: null

models: null # null: the pretrained models that suit the settings
split: test # or validation, all
study: null # or quality
batch_size: null # null: 16 on a CPU, else 128
restore_gallery: false
check_framing: true
groups_file: null
pairs_file: null
save_degraded_probes: false
save_embeddings: false
save_scores: false

metrics:
  crop_border: 0
  lpips: false
  resample_count: 1000 # 0: no intervals

sweep:
  scales: []
  degradations: []
  shifts: [] # in pixels of image_size
