"""The page by itself, in real browsers. PulseAudio's null sinks stand for the microphone and the speaker."""

import json

import numpy as np
import soundfile

from contextcodec import roundtrip
from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.server import page as served
from tests.support import INTELLIGIBLE, RATE, best_stoi, read, serving, stoi
from tests.web import page
from tests.web.browser import ENTER, TAB

RIGHT = "\ue014"


def test_the_browsers_codec_gives_what_pythons_does(browser, server, speech):
    page.visit(browser, page.address(server))
    run = f"""(async () => {{
        const {{ manifest, files }} = JSON.parse(document.querySelector("#codec").textContent);
        const load = (name) => import(new URL(name, document.querySelector("script[src]").src));
        const [{{ Codec }}, {{ fetchCodec }}] = [await load("../worker/codec.js"), await load("../worker/download.js")];
        const codec = await Codec.load(manifest, await fetchCodec(files, location.href, () => {{}}));
        const speech = Float32Array.from({json.dumps(speech.tolist())});
        return [[...(await codec.roundtrip(speech, 500)).samples], [...(await codec.roundtrip(speech, 1000)).samples]];
    }})()"""
    for bitrate, samples in zip((500, 1000), browser.run(run), strict=True):
        # Another runtime may round a rare symbol the other way, so the samples need not be equal.
        assert stoi(roundtrip(speech, bitrate), np.array(samples)) > 0.97


def test_hear_yourself_works_from_the_keyboard_with_the_server_gone(browser, tmp_path):
    with serving() as server:
        page.visit(browser, page.address(server))
        browser.wait("navigator.serviceWorker.controller?.state === 'activated'")
    page.visit(browser, page.address(server))
    browser.keys(TAB + RIGHT + TAB + ENTER)
    browser.wait_for("#hear-state", "Recording")
    browser.card.say(SAMPLE)
    browser.wait_for("#takes figure")  # It stops by itself.
    page.wait_for_microphone_off(browser)
    captions = browser.run("[...document.querySelectorAll('figcaption')].map(e => e.innerText.split(/\\n+/))")
    assert [title for title, _ in captions] == ["Original", "1000 bit/s", "500 bit/s"]
    assert [size.partition(",")[0] for _, size in captions] == ["320 kB", "1.3 kB", "628 bytes"]
    with browser.card.recording(tmp_path / "heard.wav"):
        browser.keys(TAB + TAB + ENTER)
        browser.wait_for("#takes [aria-pressed=true]", "1000")
        browser.wait("!document.querySelector('#takes [aria-pressed=true]')")
    assert best_stoi(read(SAMPLE), read(tmp_path / "heard.wav")) > INTELLIGIBLE - 0.2


def test_a_second_visit_downloads_nothing(browser, server, monkeypatch):
    answers, answer = [], served._File.answer

    async def watched(file, request):
        response = await answer(file, request)
        answers.append((request.url.path, response.status_code))
        return response

    monkeypatch.setattr(served._File, "answer", watched)
    page.visit(browser, page.address(server))
    browser.wait("navigator.serviceWorker.controller?.state === 'activated'")
    assert sum(path.endswith((".onnx", ".bin", ".wasm")) for path, _ in answers) == 4
    answers.clear()
    page.join(browser, page.address(server))
    assert ("/", 304) in answers
    assert [path for path, status in answers if status != 304] == []


def test_a_damaged_model_is_refused_and_then_downloaded_again(browser, server):
    page.visit(browser, page.address(server))
    browser.run("""(async () => {
        const cache = await caches.open((await caches.keys()).find((name) => name.includes("model")));
        await cache.put((await cache.keys()).find(({ url }) => url.endsWith("decoder.onnx")), new Response("cut"));
    })()""")
    browser.open(page.address(server))
    browser.wait_for("#notice", "The codec did not download")
    page.visit(browser, page.address(server))


def test_the_meter_shows_clipping_from_the_chosen_microphone(browser, server, tmp_path):
    card = browser.card
    card.control("load-module", "module-null-sink", "sink_name=other")
    source = ["master=other.monitor", "source_name=headset", "source_properties=device.description=Headset"]
    headset = card.control("load-module", "module-remap-source", *source).strip()
    soundfile.write(tmp_path / "loud.wav", np.clip(3 * np.sin(np.arange(30 * RATE) / 5), -1, 1), RATE)
    page.join(browser, page.address(server))
    with card.saying(tmp_path / "loud.wav", sink="other"):
        browser.wait_for("#level-note", "only silence")
        browser.choose("#microphone", browser.wait("[...microphone.options].find(e => e.text === 'Headset')?.value"))
        browser.wait_for("#level-note", "Clipping")
    card.control("unload-module", headset)
    with card.saying(SAMPLE):
        browser.wait("latest.level.peak > 0.01 && latest.level.peak < 0.9 && latest.call.speaking")


def test_a_refused_microphone_is_explained(kind, new_caller, server):
    browser = new_caller(kind, microphone=False)
    page.visit(browser, page.address(server))
    browser.click("#join")
    browser.wait_for("#notice", "The microphone is blocked")
    browser.wait_for("#join:enabled")


def test_plain_http_and_a_damaged_link_are_explained(browser, server):
    browser.open(f"{page.address(server)}#room=0123abc")
    browser.wait_for("#notice", "This link is damaged")
    # Browsers do not count this spelling of the loopback address as their own machine.
    browser.open(page.address(server).replace("127.0.0.1", "[::ffff:127.0.0.1]"))
    browser.wait_for("#notice", "This page needs HTTPS")
    browser.wait_for("#join:disabled")
