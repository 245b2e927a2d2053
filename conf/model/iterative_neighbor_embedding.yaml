name: iterative_neighbor_embedding
atom_count: 360
patch_size: 3 # in input pixels
overlap: 1
locality: 5.0e-4
ridge: 1.0e-6
neighbor_count: 75
step_count: 5
