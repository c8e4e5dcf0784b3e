"""Settings, which are also flags. Nothing here imports TensorFlow."""
