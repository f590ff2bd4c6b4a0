"""Several recipes over several seeds."""
