"""Process isolation for runtimes."""
