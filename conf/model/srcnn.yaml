name: srcnn
widths: [64, 32]
kernel_sizes: [9, 5, 5]
