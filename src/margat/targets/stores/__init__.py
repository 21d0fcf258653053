"""Tables that exceed the memory: kept on disk in order of their entities, and read a slice of those at a time."""
