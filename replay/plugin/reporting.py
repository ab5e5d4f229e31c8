"""`--messages-report`."""
