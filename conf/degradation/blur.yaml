# Lengths are in low-resolution pixels.
name: blur
max_sigma: 0.8
motion_probability: 0.4
max_motion_length: 3.0
