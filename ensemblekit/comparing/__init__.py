"""Running several recipes over seeds, and telling whether they differ."""
