"""From members' outputs to the ensemble's scores."""
