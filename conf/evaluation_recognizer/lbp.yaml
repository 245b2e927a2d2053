name: lbp
