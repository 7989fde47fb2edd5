"""A host's keys, in calls through a real server."""

import asyncio
import dataclasses

import pytest

from contextcodec.client.call import Call
from contextcodec.client.terminal.host import HostKeys, describe_caller
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.protocol import SessionError
from tests.client.calls import calling, names, until
from tests.support import TOKEN, serving


async def test_a_host_mutes_locks_replaces_the_link_and_removes(bundle):
    with serving(require_token=True) as url:
        async with calling(dataclasses.replace(parse_invite(url), token=TOKEN), bundle, "Ann") as host:
            await until(lambda: host.standing)
            link, news = parse_invite(host.news[1].removeprefix("Share this link: ")), []
            guest, keys = Call(link, bundle, "Ann", on_news=news.append), HostKeys(host, host.news.append)
            stay = asyncio.create_task(guest.connection.run())
            await until(lambda: names(host) and names(guest) and guest.standing)
            assert [describe_caller(*call.mixer.callers.values()) for call in (host, guest)] == [
                "2:Ann (2)",
                "host:Ann",
            ]
            assert HostKeys(guest, news.append).press("l")
            assert news[-1].startswith("Only a host")

            async def press(typed, condition):
                assert all(map(keys.press, typed))
                await until(condition)

            await press("s2", lambda: "The host has muted you." in news and host.mixer.callers[1].silenced)
            guest.set_muted(False)
            assert guest.sender.muted
            await press("s2", lambda: "The host lets you unmute." in news)
            assert guest.sender.muted
            await press("x7nq", lambda: host.news.count("Nothing was changed.") == 2)
            await press("l", lambda: "The room is locked." in news)
            await press("ny", lambda: "from now on" in host.news[-1] and "replaced the link" in news[-1])
            await press("x2", stay.done)
            with pytest.raises(SessionError, match="removed you"):
                await stay
            with pytest.raises(SessionError, match="replaced this link"):
                await Call(link, bundle).connection.run()
            async with calling(
                parse_invite(next(line for line in host.news if "now on" in line).split()[-1]).echo,
                bundle,
                "Echo tester",
            ) as tester:
                await until(lambda: names(tester) == ["Echo"])
