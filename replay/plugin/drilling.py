"""The `messages_drill` fixture."""
