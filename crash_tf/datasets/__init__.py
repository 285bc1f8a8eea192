"""Dataset readers, which all return Clip objects, and splits."""
