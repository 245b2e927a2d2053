name: image_directory
root: null
alignment: mtcnn # none: the images are ready crops
landmarks_file: null # replaces detection
identity_file: null # replaces directory names
subject_depth: null # which directory names the subject; 0: none
validation_fraction: 0.1
test_fraction: 0.1
max_probes_per_subject: 10
test_roots: {} # named test sets, which replace the test split
gallery_directory: null # with probe_directory: real low-resolution probes
probe_directory: null
min_quality_score: null
terms: "" # recorded in the model file
