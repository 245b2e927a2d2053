name: compact
path: null
