name: wasr
atom_count: 360
patch_size: 3 # in input pixels
overlap: 1
penalty: 5.0e-4
exponent: null # null: estimated from the training faces
smoothing: 3.0e-3
step_count: 10
