"""Find the reports in paths, streams and zip archives, and parse each by what it holds."""

from __future__ import annotations

import glob
import hashlib
import itertools
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, NamedTuple

from pytest_flakedetect.team.importers import limits
from pytest_flakedetect.team.importers.decoding import CHUNK_BYTES, clean_chunks, read_up_to
from pytest_flakedetect.team.importers.junit import JUnitReader
from pytest_flakedetect.team.importers.nodeids import NodeIds
from pytest_flakedetect.team.importers.report import ParsedReport
from pytest_flakedetect.team.importers.xmlstream import find_root, refuse_entities

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

SUFFIXES = (".xml", ".jsonl", ".ndjson", ".json", ".zip")
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_GO_EVENT = re.compile(rb'\{(?:[^\n{]{0,2000}, *| *)"Action" *: *"')
_FIRST_TAG = re.compile(rb"\s*(?:<[!?][^<>]*>\s*)*<([A-Za-z][\w:.-]{0,40})")
_NO_REPORTS = f"it holds no report ({', '.join(SUFFIXES)}). Check the path, or name the file."


class Refused(NamedTuple):
    name: str
    cause: str
    foreign: bool = False  # not a test report at all


Found = ParsedReport | Refused


@dataclass
class _Allowance:
    """What is left for one archive and those inside it."""

    size: int
    files: int


class Reader:
    """Yields each report, or why it was refused. A report is usable until the next is asked for.

    `root` is where pytest's test files are looked for. Without `pytest_reruns`, the empty
    earlier copies of a pytest case are left out, rather than taken for failed attempts.
    """

    def __init__(
        self, root: str | os.PathLike[str] | None = None, *, pytest_reruns: bool = True
    ) -> None:
        self._node_ids = NodeIds(root)
        self._pytest_reruns = pytest_reruns

    def read_path(self, pattern: str) -> Iterator[Found]:
        """A file, a folder or a glob."""
        paths = [pattern]
        if not os.path.lexists(pattern):
            paths = sorted(glob.glob(pattern, recursive=True), key=_natural_order)
        if not paths:
            yield Refused(pattern, "no such file, folder or match. Check the path.")
            return
        files: dict[str, bool] = {}  # path -> whether it was asked for, rather than come across
        for path in paths:
            if os.path.isdir(path):
                files |= {file: False for file in _walk(path) if file not in files}
            else:
                files[path] = True
        found = itertools.chain.from_iterable(itertools.starmap(self._read_file, files.items()))
        yield from _at_least_one(pattern, found)

    def read_stream(self, stream: IO[bytes], name: str) -> Iterator[Found]:
        """One report, or a zip archive of them. The stream need not be seekable."""
        return self._read(stream, name, _Allowance(limits.ARCHIVE_BYTES, limits.ARCHIVE_FILES), 0)

    def _read_file(self, path: str, asked_for: bool) -> Iterator[Found]:
        try:
            with open(path, "rb") as stream:
                if os.fstat(stream.fileno()).st_size > limits.REPORT_BYTES:
                    yield Refused(path, str(limits.TooLarge("the file", limits.REPORT_BYTES)))
                    return
                found = self.read_stream(stream, path)
                yield from found if asked_for else _without_other_json(found)
        except OSError as error:
            yield _unreadable(path, error)

    def _read(self, stream: IO[bytes], name: str, left: _Allowance, depth: int) -> Iterator[Found]:
        try:
            head = read_up_to(stream, CHUNK_BYTES)
            if head.startswith(_ZIP_MAGIC):
                yield from _at_least_one(name, self._read_zip(head, stream, name, left, depth + 1))
                return
            with closing(ParsedReport(name)) as report:
                self._parse(clean_chunks(head, stream), report)
                yield report
        except limits.BadReport as error:
            yield Refused(name, str(error), isinstance(error, limits.ForeignFile))
        except OSError as error:
            yield _unreadable(name, error)

    def _parse(self, chunks: Iterator[bytes], report: ParsedReport) -> None:
        head = b""
        root = event = None
        for chunk in chunks:
            head += chunk
            root, event = find_root(head), _GO_EVENT.search(head)
            if root is not None or event or len(head) > limits.BANNER_BYTES:
                break
        if event and (root is None or event.start() < root):
            from pytest_flakedetect.team.importers.gotest import GoReader

            GoReader(report).read(_digested(head, chunks, report))
            return
        refuse_entities(head[:root])
        if root is None:
            raise _not_a_report(head)
        # Blank lines in the banner's place keep the line numbers in errors true.
        banner = b"\n" * head.count(b"\n", 0, root)
        reader = JUnitReader(report, self._node_ids, self._pytest_reruns)
        reader.read(itertools.chain([banner], _digested(head[root:], chunks, report)))

    def _read_zip(
        self, head: bytes, stream: IO[bytes], name: str, left: _Allowance, depth: int
    ) -> Iterator[Found]:
        import zipfile

        if depth > limits.ARCHIVE_DEPTH:
            raise limits.BadReport(
                f"archives are nested deeper than the limit of {limits.ARCHIVE_DEPTH}. Unpack it."
            )
        # A zip's index is at its end, and neither a pipe nor a packed member can seek there.
        with tempfile.TemporaryFile() as copy:
            while head:
                copy.write(head)
                if copy.tell() > limits.REPORT_BYTES:
                    raise limits.TooLarge("the archive", limits.REPORT_BYTES)
                head = stream.read(CHUNK_BYTES)
            try:
                archive = zipfile.ZipFile(copy)
            except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
                raise limits.Truncated("the zip archive has no readable index") from error
            members = [each for each in archive.infolist() if _is_candidate(each.filename)]
            left.size -= sum(member.file_size for member in members)
            left.files -= len(members)
            if left.size < 0 or left.files < 0:
                raise limits.BadReport(
                    f"it unpacks to more than the limit of {limits.ARCHIVE_FILES:,} reports or "
                    f"{limits.ARCHIVE_BYTES // limits.MEGABYTE:,} MB. Split the archive."
                )
            for member in sorted(members, key=lambda each: _natural_order(each.filename)):
                label = f"{name}!{member.filename}"
                yield from _without_other_json(self._unpack(archive, member, label, left, depth))

    def _unpack(
        self, archive: ZipFile, member: ZipInfo, name: str, left: _Allowance, depth: int
    ) -> Iterator[Found]:
        import zipfile

        # zipfile never gives more than the declared size, but only deflate works in bounded steps.
        plausible = max(16 * limits.MEGABYTE, member.compress_size * limits.PACKING_RATIO)
        if member.file_size > limits.REPORT_BYTES:
            yield Refused(name, str(limits.TooLarge("the report", limits.REPORT_BYTES)))
        elif member.file_size > plausible:
            cause = f"it is packed past the limit of {limits.PACKING_RATIO} to 1, like a zip bomb."
            yield Refused(name, f"{cause} If you trust it, unpack it first.")
        elif member.flag_bits & 1 or member.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):
            yield Refused(name, "it is encrypted, or not packed with deflate. Unpack it first.")
        else:
            try:
                with archive.open(member) as stream:
                    yield from self._read(stream, name, left, depth)
            except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError):
                yield Refused(name, "the archive is damaged here. Fetch it again.")


def _digested(head: bytes, chunks: Iterable[bytes], report: ParsedReport) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in itertools.chain([head], chunks):
        digest.update(chunk)
        yield chunk
    report.text_digest = digest.hexdigest()


def _not_a_report(head: bytes) -> limits.BadReport:
    if not head.strip():
        return limits.Truncated("the file is empty")
    if tag := _FIRST_TAG.match(head):
        return limits.ForeignFile(f"not a test report: its root is <{tag[1].decode()}>")
    return limits.ForeignFile("not a test report: no <testsuite> and no Go test event")


def _unreadable(name: str, error: OSError) -> Refused:
    return Refused(
        name, f"cannot be read ({error.strerror or error}). Check the file and the disk."
    )


def _at_least_one(name: str, found: Iterable[Found]) -> Iterator[Found]:
    nothing = True
    for each in found:
        nothing = False
        yield each
    if nothing:
        yield Refused(name, _NO_REPORTS, foreign=True)


def _without_other_json(found: Iterable[Found]) -> Iterator[Found]:
    """Most .json files in a folder of reports are something else, and no mistake."""
    for each in found:
        if not (isinstance(each, Refused) and each.foreign and each.name.lower().endswith(".json")):
            yield each


def _walk(folder: str) -> list[str]:
    paths: list[str] = []
    # A folder that cannot be listed is kept, so that opening it reports the cause.
    for parent, folders, files in os.walk(folder, onerror=lambda e: paths.append(e.filename)):
        folders[:] = [name for name in folders if name not in (".git", "node_modules")]
        candidates = (os.path.join(parent, name) for name in files if _is_candidate(name))
        paths.extend(filter(os.path.isfile, candidates))
    return sorted(paths, key=_natural_order)


def _is_candidate(path: str) -> bool:
    # macOS writes a "._" twin of each file into archives.
    return path.lower().endswith(SUFFIXES) and not os.path.basename(path).startswith("._")


def _natural_order(path: str) -> str:
    """run-2 before run-10, since reports without a date keep the order of import."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)
