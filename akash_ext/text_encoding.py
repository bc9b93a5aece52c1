"""Telling how a text file was saved. PowerShell's `>` and Notepad's "Unicode" write UTF-16."""

import codecs

# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SAMPLE_BYTES = 512


def encoding_of(start: bytes) -> str:
    """A codec for the file that starts so. It leaves a byte order mark in the text."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero half of every ASCII character.
    even, odd = start[0:_SAMPLE_BYTES:2], start[1:_SAMPLE_BYTES:2]
    for low, high, encoding in ((even, odd, "utf-16-le"), (odd, even, "utf-16-be")):
        if high.count(0) > len(high) * 0.7 and low.count(0) < len(low) * 0.1:
            return encoding
    return "utf-8"
