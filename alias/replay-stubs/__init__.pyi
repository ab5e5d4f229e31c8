from messages_replay import *  # noqa: F403
