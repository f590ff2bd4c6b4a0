"""What a plugin sees: the kinds of component, and what passes between them and the engine."""
