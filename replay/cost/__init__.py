"""Tokens and dollars: prices, budgets, and what would cost less."""
