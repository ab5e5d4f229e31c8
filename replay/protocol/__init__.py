"""What the Messages API is: conversations, streams, models, tokens and the prompt cache. No I/O."""
