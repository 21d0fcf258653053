"""Tables to `Graph`: readers, feature encoders, data sets and the store."""
