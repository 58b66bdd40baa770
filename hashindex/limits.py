"""The stated limits. Input past one is refused before any work starts."""

MAX_BITS = 8_192
MAX_DIMENSIONS = 65_536
MAX_ROWS = 2**40
MAX_K = 2**31 - 1
MAX_TEXT_BYTES = 4_096  # one id or attribute value, as UTF-8
MAX_LINE_BYTES = 1_048_576
MAX_ATTRIBUTES = 64
MAX_TABLES = 32
