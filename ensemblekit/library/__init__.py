"""Training and joining the modules and data of a Python program."""
