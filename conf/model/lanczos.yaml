name: interpolation
kernel: lanczos
