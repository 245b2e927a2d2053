defaults: [image_directory, _self_]

name: orl
validation_fraction: 0.1
test_fraction: 0.2
terms: "ORL faces: credit Olivetti Research Laboratory"
