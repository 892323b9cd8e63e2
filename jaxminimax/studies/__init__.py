"""Monte Carlo studies: many games on a grid of settings, on any devices, saved as they finish."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
