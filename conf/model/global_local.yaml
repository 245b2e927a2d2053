name: global_local
face_count: 2000
component_count: 250
noise_variance: 1.0e-4
atom_count: 360
patch_size: 2 # in input pixels
overlap: 1
overlap_weight: 0.1
sweep_count: 3
back_projection_steps: 10
