name: muon
learning_rate: 3.0e-3
weight_decay: 0.05
