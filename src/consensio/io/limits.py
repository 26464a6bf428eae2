"""Size limits that bound the memory used to read a file."""

from consensio.core.errors import InputError

MAX_NESTING_DEPTH = 100
# Includes empty cells. A larger sheet is accepted if it is dense enough.
MAX_CELL_COUNT, MAX_CELLS_PER_VALUE = 20_000_000, 10
# Real label files compress up to about 50:1. The ratio is not checked below the byte count.
MAX_COMPRESSION_RATIO, MAX_UNCHECKED_BYTES = 250, 100_000_000


def check_decompressed_size(name: str, compressed_size: int, decompressed_size: int) -> None:
    if decompressed_size > max(MAX_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        raise InputError(
            f"{name} decompresses to over {MAX_COMPRESSION_RATIO} times its size (the limit). "
            "If the file is valid, decompress it or save it as CSV first."
        )
