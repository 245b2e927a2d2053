name: eigentransformation
face_count: 2000
variance_fraction: 0.99
