name: edgeface
path: null
