"""Planted kernel bugs for `mutation_benchmark.py`, one module for each kind."""
