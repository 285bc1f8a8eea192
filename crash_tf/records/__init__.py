"""Clips as TFRecords, and TFRecords as windows."""
