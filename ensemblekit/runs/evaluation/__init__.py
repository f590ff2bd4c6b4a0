"""A run's metrics."""
