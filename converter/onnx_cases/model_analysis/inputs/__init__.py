"""Loading and synthesis of the inputs of a standalone model."""
