defaults: [image_directory, _self_]

name: lfw
validation_fraction: 0.15
max_probes_per_subject: 3
terms: "LFW: a research benchmark with no stated licence"
