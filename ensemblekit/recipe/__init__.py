"""From TOML text to a checked Recipe."""
