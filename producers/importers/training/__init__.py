"""What a training job leaves behind: its output, and PyTorch's flight-recorder dumps."""
