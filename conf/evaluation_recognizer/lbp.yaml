name: lbp
grey_normalization: none # or standardize, equalize, tan_triggs
