"""Partitioning of a run into tasks, and their distribution to workers."""
