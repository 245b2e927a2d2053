defaults: [none, _self_]

mirror_probability: 0.5
