"""Restorers: networks and classical methods."""
