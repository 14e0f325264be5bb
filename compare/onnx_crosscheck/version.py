"""The package version. Submodules import it from here, since the root package imports them."""

__version__ = "0.1.0"
