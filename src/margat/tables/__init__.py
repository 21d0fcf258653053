"""Files and data frames to tables, the `Schema` that says how to read them, and writing tables."""
