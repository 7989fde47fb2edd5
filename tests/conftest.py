import hypothesis
import pytest
import soundfile

from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.arrays import to_pcm
from contextcodec.streaming.codec.bundle import find_bundle
from tests.pulse import private_sound_card
from tests.support import RATE, SECRET, read, serving

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_config_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(autouse=True)
def _own_secret(monkeypatch):
    """No test may read or write the developer's own secret."""
    monkeypatch.setenv("CONTEXTCODEC_SECRET", SECRET)
    monkeypatch.delenv("CONTEXTCODEC_TOKEN", raising=False)


@pytest.fixture(scope="session")
def bundle():
    return find_bundle()


@pytest.fixture(scope="session")
def speech():
    """The first seconds of the bundled sample. They stop in mid-frame."""
    audio = read(SAMPLE)[: 32000 + 4123]
    audio.flags.writeable = False
    return audio


@pytest.fixture(scope="session")
def server():
    """The URL of a server that asks for no token."""
    with serving() as url:
        yield url


@pytest.fixture
def sound_card():
    with private_sound_card() as card:
        yield card


@pytest.fixture
def recording(speech, tmp_path):
    """`speech` as a WAV file, alone in its folder."""
    path = tmp_path / "in" / "speech.wav"
    path.parent.mkdir()
    soundfile.write(path, to_pcm(speech), RATE)
    return path
