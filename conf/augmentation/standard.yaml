mirror_probability: 0.5
blend_probability: 0.5
geometry_strength: 1.0 # up to 4% zoom, 3 degrees and 2 px in 128
color_strength: 1.0
