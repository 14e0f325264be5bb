"""Checking of a model, both node by node and in full. See docs/models.md."""
