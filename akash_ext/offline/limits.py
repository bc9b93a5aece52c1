"""Limits on saved files, each far above real use. A log may be of any length."""

MIB = 2**20
BLOCK_BYTES = MIB
"""The size of one read. A longer log line is truncated."""
JSON_BYTES = 512 * MIB
YAML_BYTES = 128 * MIB
PASTE_BYTES = 8 * MIB
"""For text of mixed formats. A larger file must start as JSON, YAML or a log."""
BLOCKS = 20_000
"""Text blocks in one file, between its prompts, fences and documents."""
CONTAINERS = 1000
"""Containers in one pod description."""
YAML_DEPTH = 100
YAML_ALIAS_BYTES = 16 * MIB
"""The total size to which a file's aliases may expand."""
DOCUMENTS = 200_000
GZIP_RATIO = 500
"""Logs shrink about 10 times, and 300 times if every line is the same."""
GZIP_GRACE_BYTES = 32 * MIB
"""`GZIP_RATIO` applies only to output beyond this size."""
VALUES_OF_ANY_SIZE, BYTES_PER_VALUE = 500_000, 12
"""A document with more values must average this many bytes per value. Real ones exceed 20."""
