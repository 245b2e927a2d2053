name: bichannel
hidden_width: 2000
back_projection_steps: 10 # 0: as in the paper
