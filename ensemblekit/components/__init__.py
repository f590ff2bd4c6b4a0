"""What a component is, and how plugins' components are found."""
