"""What `where` says: read from a dict or from SQL into conditions, which make row masks."""
