"""Where a fake's replies come from."""
