"""Hard scenarios for any loop, with no cassette."""
