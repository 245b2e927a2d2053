name: elastic_graph_matching
grey_normalization: none # or standardize, equalize, tan_triggs
stiffness: 0.15 # the cost of moving a node by 4 pixels
occluded_weight: 0.1
