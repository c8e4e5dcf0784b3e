"""Data-parallel training of recurrent networks."""
