import pytest

from contextcodec import CodecError
from contextcodec.streaming.call.invite import parse_invite

ROOM = "0123456789abcdef" * 2


def test_neither_the_shared_link_nor_the_socket_holds_a_secret_that_it_need_not():
    link = parse_invite(f"https://127.0.0.1:8443/calls/#room={ROOM}&token=hush&key=1f.a-b")
    assert (link.room, link.token, link.new) == (ROOM, "hush", False)
    assert link.page == f"https://127.0.0.1:8443/calls/#room={ROOM}&key=1f.a-b"
    assert link.socket == "wss://127.0.0.1:8443/calls/v1/rooms/01234567"
    assert "hush" not in repr(link)
    assert "1f.a-b" not in repr(link)


def test_a_bare_address_gets_a_room_of_its_own():
    one, other = (parse_invite("ws://[::1]:8000") for _ in range(2))
    assert one.new
    assert one.room != other.room
    assert parse_invite(one.page).socket == one.socket


@pytest.mark.parametrize("end", [f"#room={ROOM[:-1]}", "#room=", f"#{ROOM}", f"#room={ROOM}%0a", "#room=kitchen"])
def test_a_damaged_link_never_opens_another_room(end):
    with pytest.raises(CodecError, match="damaged"):
        parse_invite(f"http://127.0.0.1/{end}")


@pytest.mark.parametrize("text", ["", "127.0.0.1:8000", "ftp://127.0.0.1", "http://", "http://[::1", "ws://[::1]:x"])
def test_other_text_is_refused(text):
    with pytest.raises(CodecError, match="link or a server's address"):
        parse_invite(text)


@pytest.mark.parametrize("before", ["", "token=hush&", f"room={ROOM}&key=1f-ab&"])
def test_a_pin_is_carried_on(before):
    link = parse_invite(f"https://192.168.1.5:8000/#{before}pin={'5e' * 16}")
    assert parse_invite(link.page).pin == link.pin == "5e" * 16
    assert link.socket.endswith(f"#pin={link.pin}")


@pytest.mark.parametrize("link", ["https://a/#pin=", f"https://a/#pin={'5e' * 15}", f"http://a/#pin={'5e' * 16}"])
def test_a_pin_that_cannot_be_checked_is_never_ignored(link):
    with pytest.raises(CodecError, match="pin"):
        parse_invite(link)
