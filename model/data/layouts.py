"""Find the utterances in a folder of speech, with their speakers and transcripts.

LibriSpeech, LibriTTS and Common Voice are recognised as they are distributed. Anywhere else, as in
AISHELL-3, a clip's folder is its speaker and `NAME.txt` beside it is its transcript.
"""

import csv
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from contextcodec.streaming.files.audio import is_audio

LIBRI_NAME = re.compile(r"(\d+)(-\d+-\d+|_\d+_\d+_\d+)")


@dataclass(frozen=True)
class Utterance:
    path: Path
    speaker: str
    text: str | None
    textgrid: Path | None
    named: bool = False
    """Whether the corpus names the speaker. If not, `speaker` is only a folder, whose name others may have too."""


def find_utterances(root: Path) -> list[Utterance]:
    """Every audio file under `root`, in a stable order."""
    files = sorted(
        Path(folder, name)
        for folder, _, names in os.walk(root, followlinks=True)
        for name in names
        if not name.startswith(".")
    )
    texts: dict[Path, str] = {}  # by the clip's path without its suffix
    speakers: dict[Path, str] = {}
    grids: dict[str, list[Path]] = defaultdict(list)
    others = []
    for path in files:
        name = path.name.lower()
        if name.endswith(".trans.txt"):
            rows = (line.partition(" ") for line in _read(path).splitlines())
            texts.update((path.parent / stem, text) for stem, _, text in rows)
        elif name.endswith((".txt", ".lab")):
            texts[path.parent / path.stem.removesuffix(".normalized")] = _read(path)
        elif name.endswith(".textgrid"):
            grids[path.stem].append(path)
        elif name.endswith(".tsv"):
            for row in csv.DictReader(_read(path).splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE):
                if row.get("client_id") and row.get("path"):
                    clip = path.parent / "clips" / Path(row["path"]).stem
                    speakers[clip], texts[clip] = row["client_id"][:16], row.get("sentence") or ""
        else:
            others.append(path)

    found = []
    for path in others:
        if is_audio(path):
            clip, libri = path.with_suffix(""), LIBRI_NAME.fullmatch(path.stem)
            named = speakers.get(clip) or (libri and f"libri/{libri[1]}")
            speaker = named or path.parent.relative_to(root).as_posix()
            # The Montreal Forced Aligner writes a parallel tree, so the folder's name is all that a pair shares.
            grid = next((grid for grid in grids[path.stem] if grid.parent.name == path.parent.name), None)
            found.append(Utterance(path, speaker, texts.get(clip, "").strip() or None, grid, bool(named)))
    return found


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
