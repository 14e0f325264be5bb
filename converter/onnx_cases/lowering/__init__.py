"""The model builder and the utilities shared by the WebNN and TOSA lowerings."""
