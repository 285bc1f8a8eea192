"""The evidence package: one incident as a zip file for an insurer or the police."""
