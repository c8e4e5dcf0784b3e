"""Reading users' files into arrays. Nothing here imports TensorFlow."""
