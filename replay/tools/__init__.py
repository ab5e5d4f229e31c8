"""Tool doubles, and checks on how a loop runs its tools."""
