name: muon
learning_rate: null # null: 3e-3 from scratch, a tenth of that with initial_weights
weight_decay: 0.2
