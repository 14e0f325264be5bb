"""The command-line interface, and the collectors and items of the pytest plugin."""
