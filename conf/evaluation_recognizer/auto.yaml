# facenet where its weights are on disk, else lbp. It never downloads.
name: auto
