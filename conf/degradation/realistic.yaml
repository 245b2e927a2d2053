# Lengths are in low-resolution pixels.
name: realistic
probability: 0.8 # of each of blur, noise and JPEG
max_sigma: 0.6
motion_probability: 0.2
max_motion_length: 2.5
max_shift: 0.1
max_noise: 10.0 # in 8-bit levels
min_jpeg_quality: 40
