"""Protocols, the evaluator and its outputs."""
