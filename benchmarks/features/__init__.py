"""The time and memory of each feature, in the library and as a command."""
