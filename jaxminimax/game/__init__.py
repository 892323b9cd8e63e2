"""Positions, playouts, and the quantities that are reductions of them."""
