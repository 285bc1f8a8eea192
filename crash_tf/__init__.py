"""Finds the car crashes in dashcam video."""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use, which keeps start-up short.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
