"""Result rows, their file formats, and the gating and grouping of them."""
