import json

import pytest

from fieldear_hw.folder.ledger import Entry

PLAIN = Entry(10, 20, "ab", "ab", "a.wav")


@pytest.mark.parametrize(
    "entry",
    [
        PLAIN,
        PLAIN._replace(digest="cd", item="first.wav"),
        PLAIN._replace(digest="", first_digest="", problem="it is empty"),
        PLAIN._replace(number=3, done=True, start=0.0, last_frame=0.0),
        PLAIN._replace(is_open=True),
    ],
)
def test_an_entry_comes_back_whole_from_its_note(entry):
    assert Entry.from_note("a.wav", json.loads(json.dumps(entry.as_note("a.wav")))) == entry


def test_a_note_leaves_out_what_goes_without_saying():
    assert PLAIN._replace(number=3).as_note("a.wav") == [10, 20, "ab", None, None, 3]
