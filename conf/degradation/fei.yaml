name: fei
