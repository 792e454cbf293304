"""Any other detector, as an ONNX network."""
