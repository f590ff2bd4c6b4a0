"""The trained ensemble: how it is built, run, stored and exported."""
