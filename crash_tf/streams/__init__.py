"""Frames turned into what a model takes in."""
