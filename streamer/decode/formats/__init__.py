"""The encodings of a message. Each turns bytes into records with named fields."""

from streamer.decode.formats.base import Format
from streamer.decode.formats.influx import InfluxFormat
from streamer.decode.formats.json import JsonFormat
from streamer.decode.formats.packed import PackedFormat
from streamer.errors import StreamerError
from streamer.settings.input import InputSettings

__all__ = ["Format", "message_format"]


def message_format(given: InputSettings) -> Format:
    """The reader of `input.format`."""
    match given.format:
        case "json":
            return JsonFormat(given)
        case "influx":
            return InfluxFormat()
        case "float32":
            return PackedFormat(given.column_names or given.features)
        case "avro":
            try:
                from streamer.decode.formats.avro import AvroFormat
            except ImportError:
                raise StreamerError("Avro needs an extra: install fend-streamer[avro]") from None
            return AvroFormat(given)
