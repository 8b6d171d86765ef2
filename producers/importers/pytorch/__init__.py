"""PyTorch's flight recorder."""
