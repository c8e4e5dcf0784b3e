"""The run folder and what is in it. Nothing here imports TensorFlow."""
