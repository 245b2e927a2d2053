name: interpolation
kernel: box
