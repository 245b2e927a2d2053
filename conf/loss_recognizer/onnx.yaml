name: onnx
path: null
input_mean: 127.5
input_std: 127.5
channel_order: rgb
