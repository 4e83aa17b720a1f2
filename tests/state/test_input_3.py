"""The decoder and the stages store their live structs, so a change to one changes the format."""

import msgspec
import pytest

from streamer.decode import Decoder
from streamer.stages import stage_for
from tests.upgrade.write_input_3 import FILE, SETTINGS


@pytest.mark.parametrize("name", SETTINGS)
def test_stored_parts_are_read_and_written_again_byte_for_byte(name):
    of_decoder, of_stage = msgspec.msgpack.decode(FILE.read_bytes())[name]
    decoder, (_, stage) = Decoder(SETTINGS[name]), stage_for(SETTINGS[name])
    decoder.load(of_decoder)
    stage.load(of_stage)
    assert (decoder.dump(), stage.dump(whole=True)) == (of_decoder, of_stage)
