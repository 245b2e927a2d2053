defaults: [/loss_recognizer@_here_: facenet]
