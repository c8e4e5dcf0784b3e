"""The training step for a GPU: exported with TensorFlow, then compiled or run with JAX beside PyTorch."""
