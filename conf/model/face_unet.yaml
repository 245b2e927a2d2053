name: face_unet
widths: [32, 64, 128] # at 1/4, 1/8 and 1/16 of image_size
encoder_depth: 1
decoder_depth: 1
transformer_depth: 5
