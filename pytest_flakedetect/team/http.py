"""Calls to one web service: bounded retries and waits, and a token that stays at its origin."""

from __future__ import annotations

import contextlib
import email.utils
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import httpx2

from pytest_flakedetect import text
from pytest_flakedetect.errors import InputError

_MAX_REDIRECTS = 5
_MAX_LIMIT_WAITS = 6
_UNSTATED_LIMIT_SECONDS = 60.0
# After these, the request cannot have arrived.
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


class ServiceError(InputError):
    """A call failed. `status` is None where there was no answer to go by."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Uncertain(ServiceError):
    """A write failed in a way that leaves open whether it took effect."""


class TooLarge(ServiceError):
    """A download passed its size limit."""


@dataclass(frozen=True)
class Patience:
    """How long one call may try and wait."""

    tries: int = 4  # for connection errors and 5xx, with pauses of 1, 2, 4... seconds
    max_wait: float = 900.0  # in all, for rate limits
    timeout: float = 60.0  # of silence
    sleep: Callable[[float], None] = time.sleep
    clock: Callable[[], float] = time.time
    say: Callable[[str], None] = lambda _: None


class Service:
    """`credentials` are headers that only the base URL's origin gets.

    `advice` is the next step to name for a status. No error shows any of the `secrets`.
    """

    def __init__(
        self,
        name: str,
        base_url: str,
        *,
        credentials: Mapping[str, str] | None = None,
        secrets: Collection[str] = (),
        headers: Mapping[str, str] | None = None,
        advice: Mapping[int, str] | None = None,
        patience: Patience | None = None,
        follow_redirects: bool = True,
    ) -> None:
        self.name = name
        self.patience = patience or Patience()
        self._base = _base_url(name, base_url)
        self._credentials = dict(credentials or {})
        if not all(value.isascii() and value.isprintable() for value in self._credentials.values()):
            raise InputError(
                f"The token for {name} holds a line break or another character that no token "
                "has. Copy it again."
            )
        self._secrets = [secret for secret in (*self._credentials.values(), *secrets) if secret]
        self._advice = advice or {}
        self._follow_redirects = follow_redirects
        self._client = httpx2.Client(
            headers={"User-Agent": "pytest-flakedetect", **(headers or {})},
            timeout=self.patience.timeout,
        )

    def __enter__(self) -> Service:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()

    def get(self, path: str, params: Mapping[str, Any] | None = None) -> httpx2.Response:
        """A 2xx answer, or `ServiceError`. Parameters that are None are left out."""
        return self._call("GET", self._url(path, params), httpx2.Response.read)

    def post(self, path: str, json: Any, *, repeatable: bool = False) -> httpx2.Response:
        """Unless `repeatable`, raises `Uncertain` rather than resend what may have arrived."""
        return self._call("POST", self._url(path), httpx2.Response.read, json, repeatable)

    def patch(self, path: str, json: Any) -> httpx2.Response:
        """It sets fields to given values, so sending it twice does no harm."""
        return self._call("PATCH", self._url(path), httpx2.Response.read, json)

    def pages(
        self, path: str, params: Mapping[str, Any] | None = None
    ) -> Iterator[httpx2.Response]:
        """The answer, and those that `Link` headers name as next."""
        url, seen = self._url(path, params), set()
        while url not in seen:
            seen.add(url)
            response = self._call("GET", url, httpx2.Response.read)
            yield response
            if "next" not in response.links:
                return
            url = self._resolve(response.url, response.links["next"].get("url", ""))
        raise self.error(f"gave pages of {url.path} that go in a circle. Try again later.")

    def download(self, path: str, file: IO[bytes], max_bytes: int) -> None:
        """Stream the body into an empty file, and rewind that."""

        def copy(response: httpx2.Response) -> None:
            file.seek(0)
            file.truncate()
            for chunk in response.iter_bytes():
                if file.tell() + len(chunk) > max_bytes:
                    raise TooLarge(f"it is larger than {max_bytes:,} bytes")
                file.write(chunk)
            file.seek(0)

        self._call("GET", self._url(path), copy)

    def json(self, response: httpx2.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise self.error(
                f"answered {response.url.path} with something other than JSON. "
                f"Check that {self._base} is the address of its API."
            ) from None

    @contextlib.contextmanager
    def expecting_its_format(self) -> Iterator[None]:
        """Put the reading of answers inside, so that an odd one gives no traceback."""
        try:
            yield
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise self.error(
                f"gave an answer that its API does not describe ({type(error).__name__}: {error}). "
                f"Check that {self._base} is the address of that API."
            ) from error

    def error(self, predicate: str, status: int | None = None) -> ServiceError:
        return ServiceError(self.redact(f"{self.name} {predicate}"), status)

    def redact(self, words: str) -> str:
        for secret in self._secrets:
            words = words.replace(secret, "***")
        return words

    def _url(self, path: str, params: Mapping[str, Any] | None = None) -> httpx2.URL:
        # Appended, not joined: a base such as https://host/api/v3 keeps its path.
        url = self._resolve(self._base, f"{str(self._base).rstrip('/')}{path}")
        given = {name: value for name, value in (params or {}).items() if value is not None}
        return url.copy_merge_params(given) if given else url

    def _resolve(self, base: httpx2.URL, link: str) -> httpx2.URL:
        with contextlib.suppress(httpx2.InvalidURL, ValueError):
            url = base.join(link)
            if url.host and url.scheme in ("https", self._base.scheme):
                return url
        raise self.error("pointed to an address that is malformed or not secure. Check its URL.")

    def _call(
        self,
        method: str,
        url: httpx2.URL,
        consume: Callable[[httpx2.Response], object],
        json: Any = None,
        repeatable: bool = True,
    ) -> httpx2.Response:
        patience, failures, waits = self.patience, 0, list[float]()
        call = f"{method} {url.path}"  # without the query, which may hold a signature
        while True:
            status = None
            try:
                with contextlib.closing(self._send(method, url, json)) as response:
                    if response.is_success:
                        consume(response)
                        return response
                    response.read()
            except httpx2.RequestError as error:
                reason = text.one_line(self.redact(str(error) or type(error).__name__))
                trouble = f"at {_origin(self._base)} gave no answer to {call} ({reason})"
                arrived = not isinstance(error, _NEVER_SENT)
            else:
                if (seconds := _limit_wait(response, len(waits), patience.clock())) is not None:
                    self._wait_out(seconds, waits, response.status_code)
                    continue
                status, arrived = response.status_code, True
                trouble = f"answered {status} to {call}{self._complaint(response)}"
                if status < 500:
                    raise self.error(f"{trouble}. {self._next_step(response)}".strip(), status)
            if arrived and not repeatable:
                words = f"{self.name} {trouble}. It may have taken effect, so it was not repeated."
                raise Uncertain(self.redact(words), status)
            failures += 1
            if failures >= patience.tries:
                raise self.error(
                    f"{trouble}, in {text.count(failures, 'attempt')}. "
                    "Check the address and the network, and run the command again.",
                    status,
                )
            patience.sleep(2.0 ** (failures - 1))

    def _send(self, method: str, url: httpx2.URL, json: Any) -> httpx2.Response:
        for _ in range(_MAX_REDIRECTS + 1):
            headers = self._credentials if self._is_home(url) else {}
            request = self._client.build_request(method, url, headers=headers, json=json)
            if not headers:
                request.headers.pop("Cookie", None)  # cookies ignore ports
            response = self._client.send(request, stream=True)
            if not (self._follow_redirects and response.has_redirect_location):
                return response
            with contextlib.closing(response):
                url = self._resolve(url, response.headers["Location"])
                keeps_body = response.status_code in (307, 308) and self._is_home(url)
                if method != "GET" and not keeps_body:
                    raise self.error(
                        f"redirected a {method} to {_origin(url)}{url.path}, so it was not sent "
                        "on. If that address is right, use it.",
                        response.status_code,
                    )
        raise self.error(f"redirected over {_MAX_REDIRECTS} times in a row. Check its URL.")

    def _is_home(self, url: httpx2.URL) -> bool:
        return _origin(url) == _origin(self._base)

    def _wait_out(self, seconds: float, waits: list[float], status: int) -> None:
        patience = self.patience
        if len(waits) == _MAX_LIMIT_WAITS or sum(waits) + seconds > patience.max_wait:
            raise self.error(
                f"is limiting the rate of calls, and asks for a wait of {seconds:.0f} s after "
                f"{sum(waits):.0f} s of waiting. That is past the bound ({patience.max_wait:.0f} "
                f"s, in {_MAX_LIMIT_WAITS} waits). Run the command again later.",
                status,
            )
        patience.say(f"{self.name} is limiting the rate of calls: waiting {seconds:.0f} s")
        waits.append(seconds)
        patience.sleep(seconds)

    def _complaint(self, response: httpx2.Response) -> str:
        with contextlib.suppress(ValueError):
            body = response.json()
            for field in ("message", "error", "detail"):
                if isinstance(body, dict) and body.get(field):
                    # Redacted before it is cut, or half a token could stay.
                    return f" ({text.one_line(self.redact(str(body[field])))})"
        return ""

    def _next_step(self, response: httpx2.Response) -> str:
        if not self._is_home(response.url):
            return f"The answer came from {_origin(response.url)}. Run the command again."
        return self._advice.get(response.status_code, "")


def _base_url(name: str, given: str) -> httpx2.URL:
    with contextlib.suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(given.strip())
        plain = not (url.userinfo or url.query or url.fragment)
        if url.scheme in ("http", "https") and url.host and plain and (url.port or 0) < 2**16:
            return url
    # Not quoted: it may hold a password.
    raise InputError(
        f"The URL of {name} must look like https://HOST[:PORT][/PATH], with no password or "
        "query. Correct it."
    )


def _origin(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _limit_wait(response: httpx2.Response, earlier_waits: int, now: float) -> float | None:
    """The seconds to wait, if this answer is a rate limit."""
    if response.status_code not in (403, 429):
        return None
    headers = response.headers
    stated = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return _seconds(stated)
    with contextlib.suppress(ValueError):
        return max(1.0, email.utils.parsedate_to_datetime(stated).timestamp() - now)
    exhausted = headers.get("x-ratelimit-remaining") == "0"
    if exhausted:
        with contextlib.suppress(ValueError):
            return max(1.0, _seconds(headers.get("x-ratelimit-reset", "")) - now + 1)
    if exhausted or response.status_code == 429 or "rate limit" in response.text.lower():
        return _UNSTATED_LIMIT_SECONDS * 2.0**earlier_waits
    return None


def _seconds(header: str) -> float:
    if not 0 <= (value := float(header)) < math.inf:
        raise ValueError(header)
    return value
