"""What a result is worth: its metrics, gates, cost and warnings."""
