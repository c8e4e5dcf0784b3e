"""The language model: training it, and putting it to work."""
