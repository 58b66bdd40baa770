"""Each input format, beside the library that people read it with."""
