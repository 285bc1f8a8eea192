"""A generated memory card, for trying crash-tf without footage."""
