"""Frozen face recognizers."""
