defaults: [onnx, _self_]

name: torchscript
