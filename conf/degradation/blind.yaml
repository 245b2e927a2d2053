defaults: [realistic, _self_]

name: blind
min_scale: 1.4
max_scale: 10.0
crop_probability: 0.4 # an unrotated grid at a power of two
clean_probability: 0.25 # bicubic downsampling alone
motion_probability: 0.12
max_shift: 0.0
min_jpeg_quality: 35
