"""Frame and event metrics, and their plots."""
