"""Plans as text and as a page, for people to read."""
