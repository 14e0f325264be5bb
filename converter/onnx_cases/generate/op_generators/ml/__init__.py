"""The generators of `suite:ml`, which imports every module here."""
