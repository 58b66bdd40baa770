"""The index on disk. No other package knows its paths."""
