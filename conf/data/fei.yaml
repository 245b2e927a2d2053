defaults: [image_directory, _self_]

name: fei
alignment: none
validation_fraction: 0.0 # the minimum: 2 of the 180 training subjects
terms: "FEI face database: research use, no redistribution"
