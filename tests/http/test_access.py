"""Keys, certificates, and pages on other sites."""

import ssl

import pytest
import trustme

from juece import Tls
from tests.http.calling import BODY, QUESTIONS, begin, connect, message

DOCUMENT = {"state": "私密" * 100, "questions": QUESTIONS}


def cost(server, **options):
    with connect(server, **options) as http:
        return http.post("/v1/systemone", json=DOCUMENT).json()["usage"]["computed_tokens"]


def test_every_route_but_health_and_the_reference_needs_a_key(keyed):
    with connect(keyed) as http:
        for path, verbs in http.get("/openapi.json").json()["paths"].items():
            for headers in ({}, {"authorization": "Bearer wrong"}):
                response = http.request(*verbs, path, headers=headers)
                assert response.status_code == (200 if path in ("/healthz", "/health") else 401), path
        assert list(http.get("/health").json()) == ["status"]


def test_the_key_is_checked_before_the_body_is_read(keyed):
    with begin(keyed, None, {"content-length": 1000}) as connection:
        assert connection.getresponse().status == 401


def test_each_key_has_a_cache_of_its_own(keyed):
    new, again, other = (cost(keyed, headers={"authorization": f"Bearer {k}"}) for k in ("one", "one", "two"))
    assert again < new == other


def test_each_certificate_has_a_cache_of_its_own_on_both_ports(fake, tmp_path):
    authority, ca = trustme.CA(), tmp_path / "ca"
    authority.cert_pem.write_to_path(ca)
    own, first, second = (tmp_path / name for name in ("own", "first", "second"))
    for path in (own, first, second):
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
    server = fake.serve("--tls-cert", own, "--tls-key", own, "--tls-client-ca", ca)

    def cost_with(certificate):
        context = ssl.create_default_context(cafile=ca)
        context.load_cert_chain(certificate)
        return cost(server, verify=context)

    new, again, other = map(cost_with, (first, first, second))
    assert again < new == other
    with server.client(tls=Tls(ca, first, first)) as client:
        assert client.decide(**DOCUMENT).usage.computed_tokens == again


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://site.test"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "script"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"},
        # DNS rebinding: to the browser, these are the page's own origin.
        {"host": "site.test:8787", "origin": "http://site.test:8787", "sec-fetch-site": "same-origin"},
        {"host": "localhost.site.test"},
        {"host": "127.0.0.1.site.test", "x-forwarded-proto": "https"},
    ],
)
def test_a_page_on_another_site_is_refused(steered, headers):
    before = steered.prompts()
    for verb, path in [("POST", "/v1/systemone"), ("OPTIONS", "/v1/systemone"), ("GET", "/metrics")]:
        response = steered.http.request(
            verb, path, json=BODY, headers=headers | {"content-type": "text/plain"}
        )
        assert response.status_code == 403 and "access-control-allow-origin" not in response.headers
    assert steered.prompts() == before


def test_another_site_may_link_to_a_page_but_not_submit_a_form(steered):
    headers = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert steered.http.get("/docs", headers=headers).status_code == 200
    assert steered.http.post("/v1/systemone", json=BODY, headers=headers).status_code == 403


@pytest.mark.parametrize("host", ["localhost:8787", "127.0.0.1:8787", "[::1]:8787", "[::1]"])
@pytest.mark.parametrize("more", [{}, {"sec-fetch-site": "same-origin"}])
def test_the_server_s_own_page_is_answered(steered, host, more):
    headers = {"host": host, "origin": f"http://{host}", **more}
    assert steered.http.post("/v1/systemone", json=BODY, headers=headers).status_code == 200


def test_another_name_must_be_allowed(keyed):
    with connect(keyed) as http:
        assert http.get("/healthz", headers={"host": "juece.test:80"}).status_code == 200
        assert "--allow-host" in message(http.get("/healthz", headers={"host": "other.test"}))
