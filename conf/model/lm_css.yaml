name: lm_css
atom_count: 360
patch_size: 5 # in input pixels
overlap: 2
ridge: 1.0e-4
support_size: 50
