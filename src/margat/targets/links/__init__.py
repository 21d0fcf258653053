"""Links as the thing to predict: how their tables are read. `margat.links` has their model."""
