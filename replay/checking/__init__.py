"""Judges files."""
