"""The difference between two trees: as data, as a unified diff, and applied."""

from __future__ import annotations

import contextlib
import difflib
import hashlib
import json
import os
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_flakedetect.checkout.source.file import overwrite
from pytest_flakedetect.checkout.vcs.copies import apply_patch, files_under
from pytest_flakedetect.checkout.vcs.git import GitError
from pytest_flakedetect.errors import InputError


def content(path: Path) -> bytes | None:
    try:
        if path.is_symlink():
            return os.fsencode(os.readlink(path))
        return path.read_bytes() if path.is_file() else None  # reading a pipe would block
    except OSError:
        return None


@dataclass(frozen=True)
class Patch:
    # Path from the top -> the bytes before and after. None where the file is absent.
    files: dict[str, tuple[bytes | None, bytes | None]]

    @classmethod
    def between(cls, old: Path, new: Path, only: Collection[str] | None = None) -> Patch:
        names = sorted({*files_under(old), *files_under(new)} if only is None else only)
        pairs = ((name, (content(old / name), content(new / name))) for name in names)
        return cls({name: pair for name, pair in pairs if pair[0] != pair[1]})

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(sorted(self.files.items())).encode()).hexdigest()

    @property
    def text(self) -> str:
        """`git apply` takes it once it is encoded as UTF-8 with `surrogateescape`."""
        return b"".join(self._lines()).decode(errors="surrogateescape")

    def _lines(self) -> Iterator[bytes]:
        for name, (old, new) in self.files.items():
            path = os.fsencode(name)
            labels = [
                b"/dev/null" if d is None else s + path for s, d in ((b"a/", old), (b"b/", new))
            ]
            if b"\0" in (old or b"") + (new or b""):
                yield b"Binary files %s and %s differ\n" % (labels[0], labels[1])
                continue
            before, after = (_split(data or b"") for data in (old, new))
            for line in difflib.diff_bytes(
                difflib.unified_diff, before, after, labels[0], labels[1]
            ):
                yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        # An empty file has no hunk. Last, or git would take the next file's header for its own.
        for name, (old, new) in self.files.items():
            if not old and not new:
                path, event = os.fsencode(name), b"new" if old is None else b"deleted"
                yield b"diff --git a/%s b/%s\n%s file mode 100644\n" % (path, path, event)

    def write_to(self, top: Path) -> None:
        """Nothing is written unless every file is still as it was."""
        for name, (old, _) in self.files.items():
            path = top.resolve() / name
            if content(path) != old or os.path.realpath(path) != str(path):
                raise InputError(
                    f"{name} changed meanwhile or is a link, so nothing was written. "
                    "Apply the diff by hand."
                )
            if old is not None and not os.access(path, os.W_OK):
                raise InputError(
                    f"{name} is read-only, so nothing was written. Make it writable and try again."
                )
        try:
            for name, (_, new) in self.files.items():
                _replace(top / name, new)
        except OSError as error:
            raise InputError(f"Cannot write the patch: {error}. Apply the diff by hand.") from error


def _split(data: bytes) -> list[bytes]:
    *lines, rest = data.split(b"\n")
    return [line + b"\n" for line in lines] + ([rest] if rest else [])


def _replace(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink()
    elif path.exists():
        overwrite(path, data)
    else:
        new = [each for each in (path, *path.parents) if not each.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        if hasattr(os, "geteuid") and os.geteuid() == 0:  # in a container, on a mounted tree
            folder = new[-1].parent.stat()
            for each in new:
                with contextlib.suppress(OSError):
                    os.chown(each, folder.st_uid, folder.st_gid)


def apply_file(path: Path, tree: Path) -> None:
    """Apply a diff, even one that PowerShell saved as UTF-16 with its own line ends."""
    try:
        data = path.read_bytes()
        # Git's output begins in ASCII, like JSON. Other bytes pass through, as files have them.
        data = data.decode(json.detect_encoding(data), "surrogateescape").encode(
            errors="surrogateescape"
        )
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the patch {path}: {error}. Save it again.") from error
    plain = data.replace(b"\r\n", b"\n")
    complaint = None
    for spelling in dict.fromkeys((data, plain, _with_files_endings(plain, tree))):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "patch").write_bytes(spelling)
            try:
                return apply_patch(Path(folder, "patch"), tree)
            except GitError as error:
                complaint = complaint or error
    raise InputError(f"{path} does not apply to the base ({complaint}). Make it with `git diff`.")


def _with_files_endings(patch: bytes, tree: Path) -> bytes:
    lines, crlf = [], False
    for line in _split(patch):
        if line.startswith((b"--- a/", b"--- /dev/null")):
            name = os.fsdecode(line[6:].rstrip(b"\t\n"))
            crlf = b"\r\n" in (content(tree / name) or b"")
        elif crlf and line[:1] in b" +-" and not line.startswith((b"+++ b/", b"+++ /dev/null")):
            line = line.replace(b"\n", b"\r\n")
        lines.append(line)
    return b"".join(lines)
