name: position_patch_sparse
atom_count: 360
patch_size: 3 # in input pixels
overlap: 1
penalty: 1.0e-4
ridge: 1.0e-3
step_count: 10
