"""Writing a file whole or not at all, one writer at a time."""

import errno
import glob
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from mrifeat._core.errors import InputError, require
from mrifeat._core.paths import PathLike, as_path

logger = logging.getLogger(__name__)

# How flock fails on Lustre without it, on NFS without a lock daemon, on SMB or FUSE, and on Cray's DVS.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def prepare_folder(folder: Path) -> None:
    """Make `folder` and prove that it can be written, so that slow work does not end in a failed save.

    Args:
        folder: made with its parents, if it is not there.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror}): choose another output path") from error


def workspace_of(path: PathLike) -> Path:
    """The private folder that exists beside a file while it is written."""
    real = as_path(path).resolve()
    return real.with_name(f".{real.name}.partial")


def clear_leftovers(path: Path) -> None:
    """Remove what a killed writer of `path` left. The caller holds the lock, so no such writer is alive."""
    shutil.rmtree(workspace_of(path), ignore_errors=True)
    for leftover in path.parent.glob(f".[0-9]*.partial.{glob.escape(path.name)}"):  # as version 0.1 named them
        leftover.unlink(missing_ok=True)


@cache
def _warn_of_no_locks(folder: Path) -> None:
    logger.warning("%s is on a file system without locks: let only one job write there at a time.", folder)


@contextmanager
def locked(path: PathLike, *, wait: bool) -> Iterator[Path]:
    """Be the only writer of `path`, and yield the file that it names. The system unlocks it if the process dies."""
    from filelock import FileLock, Timeout

    real = as_path(path).resolve()
    require(not real.is_dir(), f"{path} is a folder: give a file name")
    prepare_folder(real.parent)
    # A lock that is a mere file would outlive a killed job, and keep it from resuming on another node.
    lock = FileLock(real.with_name(f".{real.name}.lock"), is_singleton=True, fallback_to_soft=False)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise InputError(f"{path} is being written by another process: wait for it, or choose another path") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        _warn_of_no_locks(real.parent)
    is_outermost = lock.lock_counter <= 1
    try:
        if is_outermost:
            clear_leftovers(real)
        yield real
    finally:
        if is_outermost:
            with suppress(OSError):  # Windows removes it on release
                Path(lock.lock_file).unlink()
        lock.release()


def _inherit(partial: Path, old: Path) -> None:
    """Take over the permissions of the file that is being replaced."""
    shutil.copymode(old, partial)
    if partial.stat().st_gid != old.stat().st_gid:
        try:
            os.chown(partial, -1, old.stat().st_gid)
        except PermissionError:  # the old group's rights must not pass to another
            partial.chmod(old.stat().st_mode & ~0o070)


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Write a file whole or not at all. It keeps the permissions of any that it replaces, and a link stays a link.

    Args:
        path: the file to write. Any other writer of it is waited for.

    Yields:
        A hidden path to write. It replaces `path` only if the block ends without an error.
    """
    with locked(path, wait=True) as real:
        partial = workspace_of(real) / f"{uuid.uuid4().hex}{real.suffix}"  # its own, even where there are no locks
        try:
            partial.parent.mkdir(0o700)
            partial.touch()
            mode = partial.stat().st_mode  # safetensors would leave a file that only its owner can read
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            if real.exists():
                _inherit(partial, real)
            else:
                partial.chmod(mode)
            partial.replace(real)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise InputError(f"cannot write {path} ({error.strerror}), so it is as it was: make room") from error
        finally:
            shutil.rmtree(partial.parent, ignore_errors=True)
