"""A caller's own modules as members."""
