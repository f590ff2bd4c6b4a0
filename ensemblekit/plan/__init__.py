"""The Plan that a method writes and the engine carries out."""
