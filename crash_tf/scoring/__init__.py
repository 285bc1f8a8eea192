"""Model inputs to scores and events."""
