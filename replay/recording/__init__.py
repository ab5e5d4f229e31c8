"""Saving what an upstream answered."""
