defaults: [image_directory, _self_]

name: paired
alignment: none
low_resolution_subdirectory: lr
high_resolution_subdirectory: hr
