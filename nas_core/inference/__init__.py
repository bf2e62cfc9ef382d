"""Prediction, evaluation, error analysis and latency on ONNX Runtime. It imports no torch."""
