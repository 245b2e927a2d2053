name: lcr
atom_count: 360
patch_size: 3 # in input pixels
overlap: 1
locality: 0.0
ridge: 1.0e-3
neighbor_count: 75
