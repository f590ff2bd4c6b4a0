"""What a phase minimises."""
