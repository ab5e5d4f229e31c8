"""Findings and conversations as text, JSON, CI output and HTML."""
