"""Shared utilities without domain logic."""
