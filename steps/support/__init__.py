"""What steps share besides their decorators: pinned inputs and disk checks."""
