"""Reconstructing one face from several frames."""
