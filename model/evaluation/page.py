"""The report as one HTML page that holds its own audio and pictures, and has no script."""

import base64
import io
import os
from importlib.resources import files
from urllib.parse import quote

import jinja2
import matplotlib.image
import numpy as np
from numpy.typing import NDArray
from scipy import signal

from contextcodec.model.evaluation.codecs import UNCODED
from contextcodec.model.evaluation.report import Report
from contextcodec.model.evaluation.scores import FIGURES
from contextcodec.model.evaluation.tables import condition_tables
from contextcodec.model.evaluation.trials import Example
from contextcodec.streaming.arrays import Audio, to_pcm
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.files.ffmpeg import write_flac

_RANGE_DB = 80
_COLUMNS = 800


def render_template(name: str, **values: object) -> str:
    loader = jinja2.FunctionLoader(lambda file: (files(__package__) / file).read_text(encoding="utf-8"))
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.get_template(name).render(values)


def render_page(report: Report, examples: dict[str, list[Example]], listening_page: str | None) -> str:
    """`listening_page` names the file of the listening test, if there is one beside this page."""
    return render_template(
        "page.html",
        report=report,
        examples=examples,
        listening_url=listening_page and quote(os.fsencode(listening_page)),
        figures=FIGURES,
        uncoded=UNCODED,
        sample_rate=SAMPLE_RATE,
        range_db=_RANGE_DB,
        condition_tables=condition_tables,
        sound=sound_url,
        picture=_picture,
    )


def _data_url(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def sound_url(audio: Audio) -> str:
    """Lossless, or the page's own codec would be heard too."""
    file = io.BytesIO()
    write_flac(file, to_pcm(audio), SAMPLE_RATE)
    return _data_url("audio/flac", file)


def _spectrogram_db(audio: Audio) -> NDArray[np.float64]:
    transform = signal.ShortTimeFFT(np.hanning(400), max(1, len(audio) // _COLUMNS), SAMPLE_RATE, mfft=512)
    return np.asarray(10 * np.log10(transform.spectrogram(audio) + 1e-12))


def _picture(audio: Audio, source: Audio) -> str:
    """A spectrogram on the time axis and colour scale of the codec's input, so that pictures can be compared."""
    top, file = _spectrogram_db(source).max(), io.BytesIO()
    levels = _spectrogram_db(np.pad(audio, (0, len(source)))[: len(source)])
    matplotlib.image.imsave(
        file, levels, top - _RANGE_DB, top, "magma", "jpeg", origin="lower", pil_kwargs={"quality": 85}
    )
    return _data_url("image/jpeg", file)
