name: interpolation
kernel: bilinear
