"""Files and where they live: the Hub, URLs, staged output, digests and disk space."""
