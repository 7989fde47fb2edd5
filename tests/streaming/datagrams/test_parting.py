from contextcodec.streaming.datagrams.path import Path
from tests.streaming.datagrams.links import LAYOUT, OVERHEAD, speech


def test_the_parting_words_are_the_last_second_of_the_streams_that_end():
    path = Path(LAYOUT, lambda _: True, OVERHEAD, bundled=True)
    for first, now in ((0, 10.0), (4, 11.0), (8, 11.2)):
        path.send([(stream, speech(first)) for stream in range(3)], now)
    assert path.parting(11.3, [1]) == [(1, speech(4, 8))]
    assert path.parting(11.3) == [(stream, speech(4, 8)) for stream in range(3)]
