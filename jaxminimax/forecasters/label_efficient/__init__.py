"""Label-efficient minimax: its playouts, its bound, the schedule that minimises it, and the forecaster."""
