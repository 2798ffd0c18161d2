"""How a pipeline is launched, placed on pods and reported when it fails."""
