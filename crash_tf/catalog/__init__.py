"""Incidents across cameras, and the SQLite catalog that stores them in an output directory."""
