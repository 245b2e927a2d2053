"""Exporting a restorer for use without fsr."""
