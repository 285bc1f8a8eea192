"""Reads files, frame directories and live streams as timestamped frames."""
