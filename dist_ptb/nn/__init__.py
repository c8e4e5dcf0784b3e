"""Layers as functions of weights, tuned for speed and unaware of workers."""
