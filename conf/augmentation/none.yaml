mirror_probability: 0.0
blend_probability: 0.0
geometry_strength: 0.0
color_strength: 0.0
