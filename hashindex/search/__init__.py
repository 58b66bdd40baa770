"""Plans, runs and merges a query."""
