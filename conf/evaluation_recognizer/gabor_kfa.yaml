# Fitted on the data's training subjects.
name: gabor_kfa
grey_normalization: standardize # or none, equalize, tan_triggs
face_count: 2000
dimension: 300
regularization: 0.3
