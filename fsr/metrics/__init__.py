"""Fidelity and biometric metrics."""
