"""Plan the steps between convolutions: elementwise programs, pooling, resizing and reductions."""
