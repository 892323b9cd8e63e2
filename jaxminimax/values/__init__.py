"""Playouts, positions and potentials, and the quantities that are reductions of them."""
