"""Where a replay writes: files that appear whole or not at all, stdout, and a progress bar."""

import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TextIO

import msgspec

from streamer.errors import StreamerError
from streamer.events import Event
from streamer.logs import printable


def refuse_overwrite(inputs: Sequence[Path | None], outputs: Mapping[str, Path | None]) -> None:
    """Raise if an output, given by its flag, is an input or another output under any name."""
    taken = [(path, f"the input {path}") for path in inputs if path]
    for flag, output in outputs.items():
        if output is None:
            continue
        for path, role in taken:
            if _same_file(output, path):
                raise StreamerError(f"{flag} {output} would overwrite {role}")
        taken.append((output, f"the output of {flag}"))


def _same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other) and one.is_file()
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """Open `path` so that a failed replay leaves the earlier file there as it was."""
    try:
        if _is_device(path):
            with path.open("w", encoding="utf-8", newline="") as device:
                yield device
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".streamer-{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("x", encoding="utf-8", newline="") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StreamerError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Let SIGTERM and SIGHUP exit by an exception, so that `writing` removes its drafts."""
    numbers = [n for n in signal.Signals if n.name in ("SIGTERM", "SIGHUP")]
    before = {n: signal.getsignal(n) for n in numbers if signal.getsignal(n) == signal.SIG_DFL}
    for number in before:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def spool_beside(path: Path) -> IO[bytes]:
    """A temporary file on the disk of `path`, since the usual folder for them may be in memory."""
    return tempfile.TemporaryFile(dir=None if _is_device(path) else path.resolve().parent)


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file()


def print_events(events: Sequence[Event]) -> bool:
    """Write JSON Lines to stdout. Return False if its reader has gone, as `head` does."""
    if not events:
        return True
    lines = [printable(msgspec.json.encode(event).decode()) + "\n" for event in events]
    try:
        sys.stdout.write("".join(lines))
        sys.stdout.flush()
    except OSError as error:
        # Python flushes stdout again at exit: https://docs.python.org/3/library/signal.html
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return False
        raise StreamerError(f"cannot write events to stdout: {error.strerror}") from None
    return True


@contextmanager
def progress_bar(paths: Sequence[Path]) -> Iterator[Callable[[int, str], None]]:
    """Yield a function of the bytes read and a caption. It draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, caption: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}"),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        known = all(path.is_file() for path in paths)
        task = bar.add_task("", total=sum(p.stat().st_size for p in paths) if known else None)
        yield lambda done, caption: bar.update(task, completed=done, description=caption)
