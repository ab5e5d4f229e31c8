"""Cassettes and other tools' recordings: the model, the file format, and their checks."""
