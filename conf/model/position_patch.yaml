name: position_patch
atom_count: 360
patch_size: 3 # in input pixels
overlap: 1
locality: 0.04 # the initial τ
ridge: 1.0e-6
is_residual: true # false: the untrained layer equals lcr
