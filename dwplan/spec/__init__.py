"""What to compute: arguments, layouts, element types, activation, quantization, the problem."""
