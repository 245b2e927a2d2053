name: tlcr
atom_count: 360
patch_size: 3 # in input pixels
overlap: 1
locality: 0.04
ridge: 1.0e-6
neighbor_count: 360
shift_weight: 10.0
feature_count: 48
reproduction_count: 0
