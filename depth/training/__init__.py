"""Self-supervised training of a depth network on unlabelled driving video."""
