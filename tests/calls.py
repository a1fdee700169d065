"""Plain gRPC calls, with none of the client's retries."""

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from assign_core.layout import layout_for
from assign_proto import codec
from tests.support import SHAPES, YOLOV5


def channel_to(server, *options):
    own = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(server.address, [*own, *options])


def batch_of(targets, shapes=SHAPES, head=YOLOV5):
    return codec.Batch(targets, layout_for(head, shapes))


def assign_call(channel):
    return channel.unary_unary(f"/{codec.SERVICE}/Assign")


def stream_call(channel):
    return channel.stream_stream(f"/{codec.SERVICE}/AssignStream")


def health(address, service=""):
    with grpc.insecure_channel(address) as channel:
        reply = HealthStub(channel).Check(HealthCheckRequest(service=service), timeout=20)
    return HealthCheckResponse.ServingStatus.Name(reply.status)
