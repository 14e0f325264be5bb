"""Building, traversing, extracting and printing ONNX graphs, and the operator schemas."""
