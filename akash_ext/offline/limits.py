"""Bounds on saved files, each far above real use. A log may be of any length."""

MIB = 2**20
BLOCK_BYTES = MIB
"""How much is read at once. A log line that is longer is cut."""
JSON_BYTES = 512 * MIB
YAML_BYTES = 128 * MIB
PASTE_BYTES = 8 * MIB
"""Text of any mix. A longer file must begin as JSON, YAML or a log."""
BLOCKS = 20_000
"""Of text in one file, between its prompts, fences and documents."""
CONTAINERS = 1000
"""Of a pod in text."""
YAML_DEPTH = 100
YAML_ALIAS_BYTES = 16 * MIB
"""What all aliases of a file may expand to."""
DOCUMENTS = 200_000
GZIP_RATIO = 500
"""Logs shrink about 10 times, and 300 times if every line is the same."""
GZIP_GRACE_BYTES = 32 * MIB
"""The ratio counts only beyond this."""
VALUES_OF_ANY_SIZE, BYTES_PER_VALUE = 500_000, 12
"""A document with more values than that must average this size. Real ones have over 20 bytes."""
