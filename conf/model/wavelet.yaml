name: wavelet
face_count: 2000
variance_fraction: 0.9
level_count: 2
