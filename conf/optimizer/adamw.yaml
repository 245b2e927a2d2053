name: adamw
learning_rate: 2.0e-3
weight_decay: 0.05
