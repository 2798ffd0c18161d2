"""ZenML steps: keys and artifacts in, a library call, typed artifacts out."""
