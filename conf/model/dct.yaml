name: dct
atom_count: 360
patch_size: 2 # in input pixels
overlap: 1
ridge: 1.0e-3
neighbor_count: 75
term_count: 15
