"""The stated limits. Input past one is refused before any work starts."""

MAX_BITS = 8_192
MAX_DIMENSIONS = 65_536
MAX_ROWS = 2**40
MAX_K = 2**31 - 1
MAX_TEXT_BYTES = 4_096  # one id, as UTF-8
MAX_VALUE_BYTES = 1_048_576  # one attribute's text, tags or JSON in one row
MAX_LINE_BYTES = 1_048_576
MAX_TABLE_LINE_BYTES = 2 * MAX_LINE_BYTES  # room for the longest text beside a vector
MAX_ATTRIBUTES = 64
MAX_FILTER_CHARACTERS = 1_048_576
MAX_FILTER_DEPTH = 100
MAX_TABLES = 32
