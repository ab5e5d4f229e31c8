"""Recording from pytest, and the list of unused cassettes."""
