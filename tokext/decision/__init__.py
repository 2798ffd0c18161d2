"""Measuring models, comparing them, and judging the comparison. Its results are facts, which `report` words."""
