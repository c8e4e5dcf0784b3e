"""Reading, splitting and tokenising text. Nothing here imports TensorFlow."""
