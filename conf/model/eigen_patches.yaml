name: eigentransformation
face_count: 2000
variance_fraction: 0.999
patch_size: 6 # in input pixels
overlap: 3
back_projection_steps: 10
