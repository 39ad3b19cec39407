"""The HTTP layer: bounded retries and waits, and where a token may go."""

import io

import pytest
from fake_service import HANG_UP, Answer, FakeService

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.team.http import Patience, Service, ServiceError, TooLarge, Uncertain


@pytest.fixture
def server():
    with FakeService() as fake:
        yield fake


@pytest.fixture
def pauses():
    return []


@pytest.fixture
def service(server, pauses):
    patience = Patience(sleep=pauses.append, clock=lambda: 1000)
    with Service("It", server.url, credentials={"X-Key": "s3cret"}, patience=patience) as client:
        yield client


def test_each_kind_of_rate_limit_is_waited_out(server, service, pauses):
    server.next(
        "/a",
        Answer(403, {"message": "You have exceeded a secondary rate limit"}),
        Answer(429),
        Answer(429, b"", {"Retry-After": 7}),
        Answer(403, b"", {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1030}),
    )
    assert service.post("/a", {}).json() == {"path": "/a"}
    assert pauses == [60, 120, 7, 31]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (Answer(429), [60, 120, 240, 480]),
        (Answer(429, b"", {"Retry-After": 0}), [0] * 6),
        (Answer(503), [1, 2, 4]),
        (HANG_UP, [1, 2, 4]),
        (Answer(403, {"message": "s3cret may not"}), []),
        (Answer(302, b"", {"Location": "/a"}), []),
    ],
)
def test_lasting_trouble_ends_within_a_bound(server, service, pauses, answer, expected):
    server.route = lambda request: answer
    with pytest.raises(ServiceError) as caught:
        service.get("/a")
    assert pauses == expected
    assert "s3cret" not in str(caught.value)


def test_the_token_stays_at_its_origin(server, service):
    with FakeService() as other:
        server.next("/a", Answer(302, b"", {"Location": "/b"}))
        server.next("/b", Answer(200, [], {"Link": f'<{other.url}/c>; rel="next"'}))
        server.next("/d", *[Answer(307, b"", {"Location": f"{other.url}/e"})] * 2)
        assert len(list(service.pages("/a"))) == 2
        service.get("/d")
        with pytest.raises(ServiceError, match="not sent on"):
            service.post("/d", {})
    assert [request.headers["X-Key"] for request in server.requests] == ["s3cret"] * 4
    assert [request.headers["X-Key"] for request in other.requests] == [None, None]


def test_pages_in_a_circle_end(server, service):
    server.route = lambda request: Answer(200, [], {"Link": '</a>; rel="next"'})
    with pytest.raises(ServiceError, match="circle"):
        list(service.pages("/a"))


@pytest.mark.parametrize("answer", [HANG_UP, Answer(500)])
def test_a_post_is_repeated_only_if_that_is_safe(server, service, answer):
    server.next("/a", answer, answer)
    with pytest.raises(Uncertain):
        service.post("/a", {})
    assert len(server.requests) == 1
    assert service.post("/a", {}, repeatable=True).status_code == 200


def test_a_cut_download_starts_again_and_a_large_one_stops(server, service):
    server.next("/a", Answer(200, b"part", {"Content-Length": 9}), *[Answer(200, b"whole")] * 2)
    file = io.BytesIO()
    service.download("/a", file, 5)
    assert file.read() == b"whole"
    with pytest.raises(TooLarge):
        service.download("/a", file, 4)


def test_a_bad_address_or_token_is_refused_unseen(server):
    for url, key in (server.url.replace("//", "//me:s3cret@"), "a"), (server.url, "s3cret\nb"):
        with pytest.raises(InputError) as caught:
            Service("It", url, credentials={"X-Key": key})
        assert "s3cret" not in str(caught.value)
