"""TLS, mutual TLS and tokens."""

from contextlib import ExitStack

import pytest
from grpc import StatusCode

from assign_client import TLS, Client, ServiceError, ServiceUnavailable
from assign_core import assign
from assign_server.preflight import checked
from assign_server.settings import Settings, StartupError
from tests.calls import assign_call, channel_to, health
from tests.servers import certificate, running
from tests.support import SHAPES, YOLOV5, assert_same, random_targets

TARGETS = random_targets(0, 30)
TOKEN = "correct-horse"


def call(server, **options):
    with Client(server.address, retries=0, **options) as client:
        assert_same(client.assign(TARGETS, SHAPES, YOLOV5), assign(TARGETS, SHAPES, YOLOV5))


def test_a_token_is_needed_and_never_shown():
    with running(env={"LABELASSIGN_TOKEN": TOKEN}) as server:
        call(server, token=TOKEN)
        for wrong in (None, TOKEN[:-1], TOKEN + "s"):
            with pytest.raises(ServiceError, match="UNAUTHENTICATED"):
                call(server, token=wrong)
        with channel_to(server) as channel:
            assert assign_call(channel).future(b"").code() is StatusCode.UNAUTHENTICATED
        assert health(server.address) == "SERVING"
        assert server.metric("labelassign_requests_total", code="UNAUTHENTICATED") == 4
        client = Client(token=TOKEN)
        assert "horse" not in server.log() + server.page() + repr(client) + repr(vars(client))


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(tmp_path, mutual):
    (cert, key), ours, other = (certificate(tmp_path, name) for name in ("server", "ours", "other"))
    flags = ["--tls-cert", cert, "--tls-key", key, "--health", "127.0.0.1:0"]
    with running(*flags, *["--tls-client-ca", ours[0]] * mutual) as server:
        own = {"cert": ours[0], "key": ours[1]} if mutual else {}
        call(server, tls=TLS(ca=cert, **own))
        call(server, tls=TLS(ca=cert, server_name="server", **own))
        refused = [None, TLS(ca=other[0], **own), TLS(ca=cert, server_name="another", **own)]
        if mutual:
            refused += [TLS(ca=cert), TLS(ca=cert, cert=other[0], key=other[1])]
        for tls in refused:
            with pytest.raises(ServiceUnavailable):
                call(server, tls=tls)
        assert health(server.started["health"]) == "SERVING"


@pytest.mark.parametrize("guard", [{"token": TOKEN}, {"allow_unauthenticated": True}, {}])
def test_listening_beyond_loopback_needs_a_guard(tmp_path, guard):
    cert, key = certificate(tmp_path, "server")
    tls = {"listen": "0.0.0.0:0", "tls_cert": str(cert), "tls_key": str(key)}
    with ExitStack() as held:
        with pytest.raises(StartupError, match="beyond loopback"):  # TLS alone lets anybody in
            checked(Settings(**tls), held)
        settings = Settings(**tls, **guard or {"tls_client_ca": str(cert)})
        assert checked(settings, held).listen != "0.0.0.0:0"
