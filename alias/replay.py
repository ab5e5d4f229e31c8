"""`import replay`, in an installation. The package itself is installed as `messages_replay`."""

from messages_replay.alias import import_as_replay

import_as_replay(giving_way_from=__file__)
