"""What a request may hold: the shapes that the SDK's types give, and the betas that unlock more."""
