"""Running several members as one group."""
