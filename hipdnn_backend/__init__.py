"""hipDNN's C interface."""
