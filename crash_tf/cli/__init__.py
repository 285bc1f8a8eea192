"""The crash-tf commands."""
