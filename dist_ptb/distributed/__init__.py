"""How replicas find each other and sum tensors."""
