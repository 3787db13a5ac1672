"""Direct convolution: each output is summed tap by tap, with no matrix in between."""
