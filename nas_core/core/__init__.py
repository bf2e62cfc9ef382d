"""Errors, plug-in discovery, serialization, the ONNX graph builder and filesystem helpers."""
