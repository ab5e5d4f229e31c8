"""Findings, costs and conversations for people and for CI."""
