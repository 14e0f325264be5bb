"""The patterns of `suite:graphs`, one module per family. `graphs.load_patterns` imports them."""
