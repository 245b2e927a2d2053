# The settings that training and evaluation share.
scale: 8
image_size: 128 # or [height, width]
extra_recognizers: [] # scored beside evaluation_recognizer: NAME, NAME:FILE, FILE.onnx or FILE.pt
device: auto
seed: 0
plugins: []
output_directory: null # null: a new one under outputs/
