"""A server's limits and token at their very edges, and what a refused client does."""

from click.testing import CliRunner
from grpc import StatusCode

from assign_cli.main import main
from assign_client import Client
from assign_core import assign
from assign_proto import codec
from tests.calls import assign_call, batch_of, channel_to, health, stream_call
from tests.servers import running, wait_until
from tests.support import SHAPES, YOLOV5, assert_same, random_targets

TARGETS = random_targets(0, 10)
REQUEST = codec.encode_request(batch_of(TARGETS))
HOLDING = ("--backend", "torch", "--batch-wait-ms", 1500)  # keeps each request in flight


def test_a_full_server_refuses_and_the_client_waits_for_room():
    with running(*HOLDING, "--max-requests", 1) as server, channel_to(server) as channel:
        held = assign_call(channel).future(REQUEST)
        wait_until(lambda: server.metric("labelassign_requests_in_flight"))
        assert assign_call(channel).future(REQUEST).code() is StatusCode.UNAVAILABLE
        with Client(server.address, retries=0) as client:  # retries are for outages
            assert_same(client.assign(TARGETS, SHAPES, YOLOV5), assign(TARGETS, SHAPES, YOLOV5))
        assert server.metric("labelassign_overloads_total") > 1
        assert held.code() is StatusCode.OK


def test_a_draining_server_finishes_what_it_has_and_takes_no_more():
    with running(*HOLDING) as server, channel_to(server) as channel:
        held = assign_call(channel).future(REQUEST)
        wait_until(lambda: server.metric("labelassign_requests_in_flight"))
        server.process.terminate()
        wait_until(lambda: health(server.address) == "NOT_SERVING")
        # An empty request needs no device, and is invalid for as long as the server takes work.
        refusal = wait_until(lambda: unavailable(assign_call(channel).future(b"")))
        assert "the server is shutting down" in refusal
        assert held.code() is StatusCode.OK


def unavailable(call):
    return call.code() is StatusCode.UNAVAILABLE and call.details()


def test_a_message_may_hold_256_batches(server):
    batches = [batch_of(TARGETS)] * 256
    with channel_to(server) as channel:
        (reply,) = stream_call(channel)(iter([codec.encode_stream_request(batches)]))
    assert_same(codec.decode_stream_response(reply, batches)[-1], assign(TARGETS, SHAPES, YOLOV5))


def test_the_token_counts_only_as_a_bearer_token():
    with running(env={"LABELASSIGN_TOKEN": "horse"}) as server, channel_to(server) as channel:
        for given, code in [
            ("bEARER horse", StatusCode.OK),
            ("Basic horse", StatusCode.UNAUTHENTICATED),
            ("horse", StatusCode.UNAUTHENTICATED),
        ]:
            call = assign_call(channel).future(REQUEST, metadata=[("authorization", given)])
            assert call.code() is code


def test_the_health_command_fails_while_a_server_drains():
    with running("--drain-delay-s", 2) as server:
        server.process.terminate()
        wait_until(lambda: health(server.address) == "NOT_SERVING")
        result = CliRunner().invoke(main, ["health", server.address])
    assert (result.exit_code, result.output) == (1, "NOT_SERVING\n")
