"""From image files to cached, aligned and split faces."""
