defaults: [identity, _self_]

ssim_weight: 0.0
embedding_weight: 0.0
