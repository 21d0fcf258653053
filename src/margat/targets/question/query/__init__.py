"""A question's inputs as one SELECT: its time, its entities, and their rows in windows."""
