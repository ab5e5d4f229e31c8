"""`import replay` and `python -m replay`, in an installation. The package itself is installed as `messages_replay`."""

from messages_replay.alias import import_as_replay, run_as_replay

if __name__ == "__main__":
    run_as_replay(giving_way_from=__file__)
else:
    import_as_replay(giving_way_from=__file__)
