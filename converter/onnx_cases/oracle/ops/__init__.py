"""Operator implementations, in one module for each family. `evaluate` imports them all."""

RANDOM_OPERATORS = frozenset(
    {"Bernoulli", "Dropout", "Multinomial"}
    | {f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")}
)
"""The operators whose outputs may be random."""
