name: position_patch_cauchy
atom_count: 360
patch_size: 3 # in input pixels
overlap: 1
penalty: 2.0e-6
dispersion: 0.01
step_count: 10
