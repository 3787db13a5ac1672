"""Convolution as matrix products of pixels by output channels."""
