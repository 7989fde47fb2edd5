import gzip
import json
import re
import tomllib
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from contextcodec.server.page import WEB
from contextcodec.streaming.codec.bundle import DECODER, ENCODER, TENSORS
from tests.support import http_get
from tests.web.page import address


def get(server, path, **headers):
    request = urllib.request.Request(address(server) + path, headers={k.replace("_", "-"): headers[k] for k in headers})
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read()


@pytest.fixture(scope="module")
def codec(server):
    return json.loads(re.search(r'id="codec">(.*?)</script>', http_get(server, "/")[1])[1])


@pytest.fixture(scope="module")
def shell(server):
    return json.loads(re.search(r"SHELL = (.*);", http_get(server, "/service-worker.js")[1])[1])


def test_the_page_may_load_nothing_from_elsewhere(server):
    status, headers, body = get(server, "")
    directives = dict(directive.split(maxsplit=1) for directive in headers["Content-Security-Policy"].split("; "))
    assert (status, directives["default-src"], directives["frame-ancestors"]) == (200, "'none'", "'none'")
    assert set(" ".join(directives.values()).split()) == {"'none'", "'self'", "'wasm-unsafe-eval'"}
    assert b"{{" not in body


def test_only_the_worker_may_open_webtransport(server, shell):
    wider = [path for path in shell if "https:" in get(server, path)[1]["Content-Security-Policy"]]
    assert [path.split("/", 2)[2] for path in wider] == ["worker/main.js"]


def test_the_page_is_checked_on_each_visit_and_its_files_never(server, shell):
    headers = get(server, "")[1]
    assert headers["Cache-Control"] == "no-cache"
    assert get(server, "", If_None_Match=headers["ETag"])[::2] == (304, b"")
    assert get(server, "", If_None_Match='"older"')[0] == 200
    assert all("immutable" in get(server, path)[1]["Cache-Control"] for path in shell)


def test_the_model_is_served_whole_with_or_without_compression(server, codec, bundle):
    urls = [codec["files"][name]["url"] for name in ("tensors", "encoder", "decoder")]
    plain = [get(server, url, Accept_Encoding="br, gzip;q=0")[2] for url in urls]
    assert plain == [(bundle.folder / name).read_bytes() for name in (TENSORS, ENCODER, DECODER)]
    assert codec["manifest"]["id"] == bundle.manifest.id
    _, headers, zipped = get(server, urls[0], Accept_Encoding="gzip, br")
    assert headers["Content-Encoding"] == "gzip"
    assert gzip.decompress(zipped) == plain[0]
    assert len(zipped) < len(plain[0])


def test_only_the_pages_own_files_are_served(server, shell, codec):
    folder, model = shell[0].rpartition("/")[0], codec["files"]["encoder"]["url"].rpartition("/")[0]
    for path in (
        f"{folder}/package.json",
        f"{folder}/../../../sample.flac",
        f"{model}/manifest.json",
        "assets/0/ui/main.js",
    ):
        assert get(server, path)[0] == 404


def test_the_wheel_holds_every_file_and_licence(shell):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    patterns = project["tool"]["setuptools"]["package-data"]["contextcodec.client"]
    packaged = {path for pattern in patterns for path in WEB.parent.glob(pattern)}
    needed = [path.split("/", 2)[2] for path in shell] + ["index.html", "service-worker.js", "vendor/msgpack/LICENSE"]
    needed += [f"vendor/onnxruntime/{name}" for name in ("ort-wasm-simd-threaded.wasm", "LICENSE")]
    assert {WEB / name for name in needed} <= packaged


def test_the_shipped_runtime_is_the_pinned_one():
    version = json.loads((WEB / "package.json").read_text())["devDependencies"]["onnxruntime-web"]
    assert f"ONNX Runtime Web v{version}\n" in (WEB / "vendor/onnxruntime/ort.wasm.bundle.min.mjs").read_text()
