"""Write files whole or not at all."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Yield a draft to write for each path, and move them all into place if nothing is raised.

    A link is followed, and a file that is replaced keeps its mode and group. A draft has its path's
    name, since writers take the compression from it, and lies in a private folder beside it.
    """
    targets = [_target_of(path) for path in paths]
    folders = [target.with_name(f".gpuirf-{secrets.token_hex(8)}") for target in targets]
    drafts = [folder / path.name for folder, path in zip(folders, paths, strict=True)]

    def remove_folders() -> None:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)

    with _finishing_with(remove_folders):
        for folder in folders:
            folder.mkdir(0o700)
        yield drafts
        for draft, target in zip(drafts, targets, strict=True):
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                _copy_permissions(target, draft)
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)


def _target_of(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder, a pipe or a device. Name a file.")
    return target


def _copy_permissions(source: Path, to: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # only a member of a group can give it a file
            os.chown(to, -1, source.stat().st_gid)
    shutil.copymode(source, to)


@contextmanager
def _finishing_with(clean_up: Callable[[], None]) -> Iterator[None]:
    """Like `finally`, but also before a signal ends the process.

    A signal that the program handles is left to it. Only the main thread can set a handler.
    """

    def end(number: int, _: object) -> None:
        clean_up()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    fatal = [n for n in _ENDING_SIGNALS if is_main and signal.getsignal(n) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, end)
        yield
    finally:
        clean_up()
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
