"""Detecting, aligning and compositing faces."""
