"""The ways for a client to reach a fake: in process, by a loopback server, or redirected."""
