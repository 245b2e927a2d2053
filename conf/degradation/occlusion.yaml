name: occlusion
kinds: [block, glasses, scarf]
probability: 1.0
min_area: 0.1 # shares of the face image
max_area: 0.35
base: bicubic # the degradation that follows: bicubic, blur, realistic or blind
base_settings: {} # such as +degradation.base_settings.max_noise=5
