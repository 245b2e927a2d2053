# For scale=1 degradation=occlusion.
name: fuzzy_pca
component_count: 100
face_count: 2000 # of which a fifth of the subjects calibrate the errors
round_count: 8
noise_variance: 0.3
smoothing_sigma: 0.8 # in cells of the 32×32 grid
error_quantile: 0.97 # lower finds more occluders, and alters more clean faces
ramp_ratio: 1.35
