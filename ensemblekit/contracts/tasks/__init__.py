"""The kinds of target. Only these files know one from another."""
