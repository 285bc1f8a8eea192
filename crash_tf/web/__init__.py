"""The local web app of `crash-tf review`."""
