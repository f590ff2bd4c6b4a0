"""Training from a Python program."""
