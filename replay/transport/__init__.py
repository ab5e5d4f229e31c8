"""Ways for a client to reach a run. They only translate."""
