"""What the trainer can learn."""
