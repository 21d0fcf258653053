"""From files, frames, arrays or a store to a `Dataset`, and the public `Graph` in front of it."""
