"""What an import refuses, and the errors that say so."""

from pytest_flakedetect.errors import InputError

MEGABYTE = 1 << 20
REPORT_BYTES = 1024 * MEGABYTE
PIECE_BYTES = 64 * MEGABYTE  # one test case, output section or line
BANNER_BYTES = MEGABYTE
XML_DEPTH = 100
ELEMENTS_IN_CASE = 100_000
ARCHIVE_BYTES = 4096 * MEGABYTE  # unpacked, with the archives inside it
ARCHIVE_FILES = 100_000
ARCHIVE_DEPTH = 2
# Reports pack to a few percent. Deflate's best, on one repeated byte, is about 1,000 to 1.
PACKING_RATIO = 500


class BadReport(InputError):
    """One report cannot be imported. The message gives the cause, without the file's name."""


class ForeignFile(BadReport):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. Give JUnit XML, or the output of `go test -json`.")


class Truncated(BadReport):
    def __init__(self, cause: str) -> None:
        super().__init__(f"truncated: {cause}. Check that the test run and the copy finished.")


class TooLarge(BadReport):
    def __init__(self, what: str, limit: int) -> None:
        super().__init__(
            f"{what} is larger than the limit of {limit // MEGABYTE:,} MB. "
            "Split the report, or capture less output."
        )
