"""One frozen pydantic model per command. Nothing here imports a heavy library."""
