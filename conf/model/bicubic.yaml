name: bicubic
