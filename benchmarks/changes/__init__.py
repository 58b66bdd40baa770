"""The cost of many small adds, and a stress test of kills and damage."""
