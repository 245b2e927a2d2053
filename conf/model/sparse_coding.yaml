name: sparse_coding
atom_count: 256
step_count: 5
penalty: 0.15
patch_size: 3 # in input pixels
context: 1 # input pixels around a patch that its features also cover
learner: ksvd # or lasso
sample_count: 20000
