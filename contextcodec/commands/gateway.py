"""gateway."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer


def _print_example(wanted: bool) -> None:
    if wanted:
        from contextcodec.gateway.config import EXAMPLE

        print(EXAMPLE.read_text(), end="")
        raise typer.Exit


def gateway(
    path: Annotated[Path, typer.Argument(metavar="CONFIG.toml")],
    check: Annotated[bool, typer.Option("--check", help="Check the file, list its routes and exit.")] = False,
    example: Annotated[
        bool, typer.Option("--example", help="Print a commented file and exit.", callback=_print_example, is_eager=True)
    ] = False,
) -> None:
    """Carry phone calls between SIP, other gateways and rooms."""
    # Before numpy loads. A tick's matrices are small, and further threads would only spin on the other cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import asyncio
    import gc
    import signal

    from contextcodec.commands.serving import own_secret
    from contextcodec.gateway.config import load_config
    from contextcodec.gateway.runner import Gateway
    from contextcodec.server.monitoring.logs import log_to_stderr

    config = load_config(path)
    service = Gateway(config, own_secret() if config.dashboard and not check else "")
    if check:
        for route in config.route:
            print(f"{route.number.text} from {', '.join(route.origins)} goes to {route.to}")
        return

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with service.running():
            gc.freeze()  # Or a full collection would walk all that was imported, and hold up a tick.
            print("The gateway is running", file=sys.stderr, flush=True)
            await stop.wait()

    log_to_stderr()
    asyncio.run(run())
