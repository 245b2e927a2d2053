defaults: [/loss_recognizer@_here_: compact]
