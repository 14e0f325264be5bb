"""The W3C's WebNN conformance tests."""
