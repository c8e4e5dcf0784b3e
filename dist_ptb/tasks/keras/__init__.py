"""Any Keras model, as a task."""
