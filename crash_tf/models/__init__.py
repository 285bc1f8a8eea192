"""The Keras models: per-frame encoders and temporal heads."""
