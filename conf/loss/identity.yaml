pixel_function: rmse # or l1, mse, charbonnier
pixel_weight: 1.0
ssim_weight: 0.0
embedding_weight: 0.025
feature_weight: null # null: twice embedding_weight if compact is the only loss recognizer, else 0
contrastive_weight: 0.0
contrastive_temperature: 0.1
grid_weight: 0.7 # applies with the identity terms
pattern_weight: 0.0 # likewise
gradient_sigma: 0.0 # in pixels; blurs the gradient of the identity terms
identity_start: null # as a share of the run; null: 0.5 from scratch, 0 with initial_weights
extra_recognizers: [] # averaged with loss_recognizer
extra_weights: {} # of losses from fsr.register_loss
