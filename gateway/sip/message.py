"""SIP messages, to bytes and back: RFC 3261, sections 7 and 20."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias
from urllib.parse import quote, unquote

from contextcodec.gateway.addresses import Address

Headers: TypeAlias = list[tuple[str, str]]

MAX_BYTES = 16384
PHRASES = {
    100: "Trying",
    180: "Ringing",
    183: "Session Progress",
    200: "OK",
    400: "Bad Request",
    403: "Forbidden",
    404: "Not Found",
    405: "Method Not Allowed",
    408: "Request Timeout",
    410: "Gone",
    415: "Unsupported Media Type",
    420: "Bad Extension",
    480: "Temporarily Unavailable",
    481: "Call/Transaction Does Not Exist",
    482: "Loop Detected",
    483: "Too Many Hops",
    484: "Address Incomplete",
    486: "Busy Here",
    487: "Request Terminated",
    488: "Not Acceptable Here",
    491: "Request Pending",
    500: "Server Internal Error",
    502: "Bad Gateway",
    503: "Service Unavailable",
    504: "Server Time-out",
    600: "Busy Everywhere",
    603: "Decline",
    604: "Does Not Exist Anywhere",
}
_SHORT = {
    "c": "content-type",
    "f": "from",
    "i": "call-id",
    "l": "content-length",
    "m": "contact",
    "t": "to",
    "v": "via",
}
_TOKEN = r"[A-Za-z0-9.!%*_+`'~-]+"
_START = re.compile(rf"({_TOKEN}) (\S+) SIP/2\.0|SIP/2\.0 ([1-6][0-9][0-9])(?: .*)?", re.IGNORECASE)
_HEADER = re.compile(rf"({_TOKEN})[ \t]*:(.*)")
_CSEQ = re.compile(rf"([0-9]{{1,10}})[ \t]+({_TOKEN})")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_ITEM = re.compile(r'(?:"(?:[^"\\]|\\.)*+"?|<[^>]*+>?|[^,])++')
_PARTY = re.compile(r'(?:"((?:[^"\\]|\\.)*+)"\s*+|([^<"]*+))<([^<>\s]++)>(.*)|([^;<>"\s]++)(.*)')


class MalformedError(ValueError):
    """A datagram is not a SIP message that could be answered."""


class Party(NamedTuple):
    """The value of a From, To or Contact header."""

    name: str
    uri: str
    tag: str


def parse_party(value: str) -> Party:
    if not (match := _PARTY.fullmatch(value)):
        raise MalformedError("an address is malformed")
    quoted, bare, uri, after, bare_uri, bare_after = match.groups()
    name = re.sub(r"\\(.)", r"\1", quoted) if quoted else (bare or "").strip()
    return Party(name, uri or bare_uri, parameter(after or bare_after or "", "tag"))


def format_party(name: str, uri: str) -> str:
    shown = re.sub(r'(["\\])', r"\\\1", "".join(filter(str.isprintable, name)))
    return f'"{shown}" <{uri}>' if shown else f"<{uri}>"


def parameter(value: str, name: str) -> str:
    pairs = (item.partition("=") for item in value.split(";")[1:])
    return next((found.strip() for key, _, found in pairs if key.strip().lower() == name), "")


def user_of(uri: str) -> str:
    """The number in a sip: or tel: URI."""
    scheme, _, rest = uri.partition(":")
    user = rest if scheme.lower() == "tel" else rest.rpartition("@")[0]
    return unquote(re.split("[;:]", user)[0])


def uri_of(user: str, address: Address) -> str:
    return f"sip:{quote(user, '+*')}@{address}"


@dataclass
class Message:
    """A request has a `uri`, and a response a `status`. The method of both is the one in CSeq."""

    method: str
    cseq: int
    headers: Headers
    """All but CSeq and Content-Length."""
    uri: str = ""
    status: int = 0
    body: bytes = field(default=b"", repr=False)

    def get(self, name: str) -> str:
        return next((value for key, value in self.headers if key.lower() == name), "")

    def items(self, name: str) -> list[str]:
        """Every item of a header that holds a list, on one line or on several."""
        values = (value for key, value in self.headers if key.lower() == name)
        return [item for value in values for item in map(str.strip, _ITEM.findall(value)) if item]

    def party(self, name: str) -> Party:
        return parse_party(self.get(name))

    @property
    def branch(self) -> str:
        return parameter(self.items("via")[0], "branch")

    def __bytes__(self) -> bytes:
        start = f"SIP/2.0 {self.status} {PHRASES[self.status]}" if self.status else f"{self.method} {self.uri} SIP/2.0"
        headers = [*self.headers, ("CSeq", f"{self.cseq} {self.method}")]
        if self.body:
            headers.append(("Content-Type", "application/sdp"))
        lines = [start, *(f"{name}: {value}" for name, value in headers), f"Content-Length: {len(self.body)}", "", ""]
        return "\r\n".join(lines).encode(errors="surrogateescape") + self.body


def parse(data: bytes) -> Message:
    """No value in the result holds a line break, so any can be repeated in an answer."""
    if len(data) > MAX_BYTES:
        raise MalformedError("it is too long")
    head, *rest = re.split(rb"\r?\n\r?\n", data.lstrip(b"\r\n"), maxsplit=1)
    first, *lines = re.split(r"\r?\n", re.sub(r"\r?\n[ \t]+", " ", head.decode(errors="surrogateescape")))
    start, fields = _START.fullmatch(first), [_HEADER.fullmatch(line) for line in lines]
    if not rest or not start or not all(fields) or _CONTROL.search(first + "".join(lines)):
        raise MalformedError("it is not SIP")
    headers = [(_SHORT.get(found[1].lower(), found[1]), found[2].strip(" \t")) for found in fields if found]
    message = Message("", 0, headers, start[2] or "", int(start[3] or 0))
    cseq, length = _CSEQ.fullmatch(message.get("cseq")), message.get("content-length") or str(len(rest[0]))
    if not cseq or start[1] not in (None, cseq[2]) or not message.items("via") or not message.get("call-id"):
        raise MalformedError("CSeq, Via or Call-ID is missing or wrong")
    if not re.fullmatch("[0-9]{1,9}", length) or int(length) > len(rest[0]):
        raise MalformedError("the body is shorter than Content-Length")
    message.party("from"), message.party("to")
    message.cseq, message.method, message.body = int(cseq[1]), cseq[2], rest[0][: int(length)]
    message.headers = [(name, value) for name, value in headers if name.lower() not in ("cseq", "content-length")]
    return message


def response_to(request: Message, status: int, tag: str, extra: Headers, body: bytes = b"") -> Message:
    to = request.get("to") + (f";tag={tag}" if status > 100 and not request.party("to").tag else "")
    headers = [("Via", via) for via in request.items("via")]
    headers += [("From", request.get("from")), ("To", to), ("Call-ID", request.get("call-id")), *extra]
    return Message(request.method, request.cseq, headers, status=status, body=body)
