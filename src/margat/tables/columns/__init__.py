"""What a column holds: its type, and its cells as numbers, dates, ids or labels."""
