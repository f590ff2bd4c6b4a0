"""A whole run, from recipe to folder."""
