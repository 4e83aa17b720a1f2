"""Messages and files in, batches of numbers out.

A format turns bytes into named fields (`formats`). The first records decide which fields are
features (`choice`), and more may follow (`fields`). A format reads just the wanted fields, column
by column (`columns`), and `assemble` filters, keys and dates them. `files` sends a file down the
same path.
"""

from streamer.decode.decoder import Decoder
from streamer.decode.files.read import FileChunk, file_messages, load_priors, read_files
from streamer.decode.results import REASONS, Decoded, Notice, Rejected, Unavailable

__all__ = [
    "REASONS",
    "Decoded",
    "Decoder",
    "FileChunk",
    "Notice",
    "Rejected",
    "Unavailable",
    "file_messages",
    "load_priors",
    "read_files",
]
