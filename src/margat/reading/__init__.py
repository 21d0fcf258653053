"""From files, frames, arrays or a store to a `Graph`: the public front on a database and its examples."""
