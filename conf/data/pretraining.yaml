# The output of scripts/assemble_training_set.py, on which the pretrained models are trained.
defaults: [image_directory, _self_]

identity_file: ${data.root}/identities.csv
landmarks_file: ${data.root}/landmarks.csv
test_fraction: 0.001 # LFW's test subjects are the real test set.
max_probes_per_subject: 3
terms: "CelebA, IMDB-WIKI, APPA-REAL and LFW: non-commercial research only; FairFace: CC BY 4.0"
