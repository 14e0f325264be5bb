"""The sweeps, one module per operator family."""
