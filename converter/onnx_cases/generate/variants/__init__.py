"""Variants of the patterns of `suite:graphs`. Each module applies one mechanism to any pattern."""
