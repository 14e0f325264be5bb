"""Conversion of Arm's TOSA conformance tests, versions 0.40, 1.0 and 1.1."""
