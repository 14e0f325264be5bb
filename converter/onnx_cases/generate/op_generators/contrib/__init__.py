"""The generators of `suite:contrib`, which imports every module here."""
