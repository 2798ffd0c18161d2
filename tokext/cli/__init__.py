"""The `tokext` command."""
