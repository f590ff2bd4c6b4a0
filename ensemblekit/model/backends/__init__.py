"""Ways to run many models on a batch. The plain loop is the reference for the others."""
