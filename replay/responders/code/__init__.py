"""Running the code that the model writes in programmatic tool calling."""
