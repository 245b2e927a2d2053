"""Augmentation and synthetic degradation, on the batch's device."""
