"""Creates ONNX Runtime sessions."""

from typing import Any

import onnxruntime


def open_session(model: bytes, threads: int) -> Any:
    """Return a CPU session for a serialized ONNX model. `threads=0` means one per core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that spin between batches would occupy the cores that decoding needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
