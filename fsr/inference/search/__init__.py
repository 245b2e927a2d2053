"""Finding a person in videos and images."""
