"""Loading of packages whose modules register operators, rules or generators on import."""

import functools
import importlib
import pkgutil


@functools.cache
def import_submodules(package: str) -> None:
    """Import every module of the package with the name `package`, in alphabetical order."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
