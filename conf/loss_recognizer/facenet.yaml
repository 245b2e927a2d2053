name: facenet
weights: vggface2 # or casia-webface
path: null
