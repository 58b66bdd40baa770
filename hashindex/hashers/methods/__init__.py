"""The hashing methods, one to a file."""
