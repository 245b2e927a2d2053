name: scsr
face_count: 720
component_count: 64
smoothness: 0.01
atom_count: 512
patch_size: 2 # in input pixels
overlap: 1
feature_count: 32
penalty: 0.2
step_count: 25
learner: lasso # or ksvd
sample_count: 20000
back_projection_steps: 20
