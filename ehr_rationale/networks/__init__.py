"""Tensors and networks. Torch starts here."""
