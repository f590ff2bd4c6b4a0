"""Members of one architecture as one network."""
