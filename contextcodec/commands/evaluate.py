"""evaluate."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from contextcodec.commands.options import Model
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL
from contextcodec.streaming.errors import CodecError, printable

_CODECS = (
    "Any of uncoded, contextcodec-1000, contextcodec-500, mimi-1100, mimi-550, codec2-2400, codec2-1200, codec2-700C "
    "and opus-6000; a family, such as mimi; or all.  [default: uncoded,contextcodec,codec2-1200,opus]"
)
_CONDITIONS = (
    "Any of clean, level-46, level-26, level-16, mulaw, noise, loss, gap, after-music, after-tones and after-talkers; "
    "a family, such as level; or all."
)
_MEASURES = "Any of pesq, stoi, whisper, ctc, dnsmos and speaker; or all."
_TRIALS = "The most trials in the listening test, NAME.listening.html; 0 writes none."


def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Clips of speech, with transcripts as NAME.txt.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A folder for the report and the cache.")],
    codecs: Annotated[str | None, typer.Option(metavar="A,B", help=_CODECS)] = None,
    conditions: Annotated[str, typer.Option(metavar="A,B", help=_CONDITIONS)] = "clean",
    measures: Annotated[str, typer.Option(metavar="A,B", help=_MEASURES)] = "pesq,stoi",
    model: Model = DEFAULT_MODEL,
    language: Annotated[str, typer.Option(metavar="CODE", help="The language spoken, for error rates.")] = "en",
    whisper: Annotated[str, typer.Option(metavar="NAME|PATH", help="The Whisper model.")] = "openai/whisper-base",
    noise: Annotated[Path | None, typer.Option(metavar="FILE", help="The recording for the condition noise.")] = None,
    music: Annotated[Path | None, typer.Option(metavar="FILE", help="A recording for after-music.")] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Score N clips, spread evenly.")] = None,
    examples: Annotated[int, typer.Option(metavar="N", min=0, help="Clips on the page for each condition.")] = 2,
    trials: Annotated[int, typer.Option(metavar="N", min=0, max=80, help=_TRIALS)] = 60,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="Write NAME.json and NAME.html.")] = "report",
    save_audio: Annotated[bool, typer.Option("--save-audio", help="Write all output to OUT/audio.")] = False,
) -> None:
    """Score the codec and its peers on a folder of speech."""
    from contextcodec.model.evaluation.cache import open_cache
    from contextcodec.model.evaluation.listening import choose_comparisons
    from contextcodec.model.evaluation.listening_page import render_listening_page
    from contextcodec.model.evaluation.page import render_page
    from contextcodec.model.evaluation.plan import Choices, make_plan
    from contextcodec.model.evaluation.report import make_report
    from contextcodec.model.evaluation.tables import terminal_lines
    from contextcodec.model.evaluation.trials import Trials
    from contextcodec.streaming.storage import open_output

    if not name or Path(name).name != name:
        raise CodecError(f"--name takes a file's name without a folder, not {name!r}")
    if out.exists() and not out.is_dir():
        raise CodecError(f"{out} is not a folder")
    choices = Choices(codecs, conditions, measures, model, language, whisper, noise, music, limit)
    plan = make_plan(folder, out / "audio", choices)
    for note in plan.notes:
        typer.echo(note, err=True)
    out.mkdir(parents=True, exist_ok=True)
    with open_cache(out / "cache.sqlite") as cache:
        outcome = Trials(plan, cache, examples, trials, out / "audio" if save_audio else None).run()
    report = make_report(plan, outcome)
    with open_output(out / f"{name}.json") as file:
        file.write(json.dumps(asdict(report), ensure_ascii=False, indent=1).encode())
    comparisons, listening = choose_comparisons(outcome.excerpts, trials), out / f"{name}.listening.html"
    if comparisons:
        with open_output(listening) as file:
            file.write(render_listening_page(comparisons).encode())
    with open_output(out / f"{name}.html") as file:
        file.write(render_page(report, outcome.examples, listening.name if comparisons else None).encode())
    print(*(line for line in terminal_lines(report) if line not in plan.notes), sep="\n")
    print(f"Computed {cache.computed} results and reused {cache.reused}.")
    print(printable(f"Wrote {out / name}.json and {out / name}.html."))
    if comparisons:
        print(printable(f"Wrote the listening test, {listening}."))
