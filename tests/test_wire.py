"""The service as another language sees it: through typed stubs, and as raw bytes."""

import random
import struct
import subprocess
import sys

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from google.protobuf.message import DecodeError
from grpc import StatusCode
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from hypothesis import given

from assign_core import Head, Level, assign
from assign_core.layout import layout_for
from assign_core.presets import PRESETS
from assign_proto import assign_pb2 as pb
from assign_proto import codec, wire
from assign_proto.assign_pb2_grpc import AssignServiceStub
from assign_proto.heads import head_from_message, head_to_message
from tests.strategies import yolo_heads
from tests.support import ROOT, SHAPES, YOLOV5, assert_same, random_targets

TARGETS = random_targets(0, 20)
EXPECTED = assign(TARGETS, SHAPES, YOLOV5)
BATCH = codec.Batch(TARGETS, layout_for(YOLOV5, SHAPES))
GRIDS = [{"height": h, "width": w} for h, w in SHAPES]


def request(targets=TARGETS, omit=(), **layout):
    layout = {"shapes": GRIDS} | ({} if "head" in layout else {"preset": "yolov5"}) | layout
    return pb.AssignRequest(targets=np.ravel(targets), layout=layout, omit=omit)


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


@pytest.fixture
def stub(channel):
    return AssignServiceStub(channel)


@pytest.fixture
def raw(channel):
    return channel.unary_unary(f"/{codec.SERVICE}/Assign")


def refusal(call, *args):
    with pytest.raises(grpc.RpcError) as caught:
        call(*args)
    assert caught.value.code() is StatusCode.INVALID_ARGUMENT
    return caught.value.details()


def test_the_stubs_match_the_proto_file(tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}"]
    subprocess.run([*protoc, f"-o{tmp_path / 'set'}", "labelassign/v1/assign.proto"], check=True)
    (compiled,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in compiled.message_type:
        for field in message.field:
            field.ClearField("json_name")
    assert compiled == descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)


def test_typed_fields_hold_plain_numbers(stub):
    reply = stub.Assign(request())
    assert list(reply.positive_counts) == EXPECTED.counts.positives
    assert list(reply.unmatched) == EXPECTED.unmatched.tolist() != []
    for name in Level._fields:
        column = np.concatenate([getattr(level, name) for level in EXPECTED.levels])
        assert list(getattr(reply, name)) == column.ravel().tolist()


@pytest.mark.parametrize("name", [*Level._fields, "unmatched"])
def test_a_field_can_be_left_out(stub, name):
    expected = stub.Assign(request())
    expected.ClearField(name)
    assert stub.Assign(request(omit=[f"REPLY_FIELD_{name.upper()}"])) == expected


def test_presets_are_listed_in_full(stub):
    listed = {
        p.name: head_from_message(p.head) for p in stub.ListPresets(pb.ListPresetsRequest()).presets
    }
    assert list(listed) == list(PRESETS)
    assert listed["yolov4-tiny"].masks == ((1, 2, 3), (3, 4, 5))
    for name, head in listed.items():
        shapes = head.grids((640, 640))
        assert_same(assign(TARGETS, shapes, head), assign(TARGETS, shapes, Head.preset(name)))


@given(yolo_heads())
def test_a_head_crosses_the_wire_unchanged(head):
    assert head_from_message(pb.Head.FromString(head_to_message(head).SerializeToString())) == head


def test_reflection_describes_the_service(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {codec.SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
    assert database.FindFileContainingSymbol(codec.SERVICE).name == "labelassign/v1/assign.proto"


def unpacked(number, values, kind):
    return b"".join(bytes([number << 3 | 5]) + struct.pack(f"<{kind}", x) for x in values)


def test_requests_may_be_split_unpacked_or_from_a_newer_version(raw):
    values, unknown = TARGETS.ravel(), b"\xf8\x07\x01"
    start, end = pb.AssignRequest(targets=values[:7]), request(values[-8:], shapes=GRIDS[:1])
    rest = pb.AssignRequest(layout={"shapes": GRIDS[1:]})
    start, end, rest = (x.SerializeToString() for x in (start, end, rest))
    middle = pb.AssignRequest(targets=values[7:-8]).SerializeToString()
    for data in (middle, unpacked(1, values[7:-8], "f"), middle + unknown):
        assert_same(codec.decode_response(raw(start + data + end + rest), BATCH), EXPECTED)


def test_replies_may_be_split_or_unpacked(stub):
    reply = stub.Assign(request())
    gi, tbox = reply.gi[5:], reply.tbox[3:]
    del reply.gi[5:], reply.tbox[3:]
    data = reply.SerializeToString()
    with pytest.raises(DecodeError):
        codec.decode_response(data, BATCH)
    data += unpacked(5, gi, "i") + pb.AssignResponse(tbox=tbox).SerializeToString()
    assert_same(codec.decode_response(data, BATCH), EXPECTED)
    for field in (1, 1):  # assignment, then results
        data = wire.header(field << 3 | 2, len(data)) + data
    assert_same(codec.decode_stream_response(data, [BATCH])[0], EXPECTED)


LEVELS = [{"stride": s, "anchors": [10, 10]} for s in (8, 16, 32)]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (pb.AssignRequest(), "preset or a head"),
        (request([1, 2, 3]), "3 values"),
        (request(preset="x" * 9000), "no preset"),
        (request(shapes=[]), "0 levels"),
        (request(shapes=[{}] * 3), "positive"),
        (request(shapes=[{"height": 1}] * 100_000), "limit of 8 levels"),
        (request(image_size={}), "image_size"),
        (request(batch_size=0), "batch_size"),
        (request(omit=[0]), "omit holds 0"),
        (request(omit=[99]), "omit holds 99"),
        (request(head={}), "levels"),
        (request(head={"levels": LEVELS * 3}), "limit of 8"),
        (request(head={"levels": [{"stride": 8, "anchors": [1, 2, 3]}]}), "pair"),
        (request(head={"levels": [{"stride": 8, "mask": [3]}], "anchor_table": [1, 2]}), "masks"),
        (request(head={"levels": LEVELS, "anchor_table": [1, 2]}), "either"),
        (request(head={"levels": LEVELS, "collisions": 9}), "collisions"),
        (request(head={"levels": LEVELS, "size_ratio": {"anchor_t": 0}}), "anchor_t"),
        (request(head={"levels": LEVELS, "center_cell": {}}), "anchors=None"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_name_their_cause(stub, message, cause):
    assert cause in refusal(stub.Assign, message)


def test_a_rule_from_a_newer_version_is_refused_not_taken_for_yolov5(raw):
    head = pb.Head(levels=LEVELS).SerializeToString() + b"\xfa\x03\x00"  # field 63
    message = request(head=pb.Head.FromString(head)).SerializeToString()
    for data in (message, message + unpacked(1, TARGETS[0], "f")):
        assert "newer" in refusal(raw, data)


def test_a_bad_batch_does_not_end_a_stream(channel):
    good = request().SerializeToString()
    batches = [good, b"\xff\xff", request([0, 0, 320, 240, 50, 40]).SerializeToString(), good]
    first = b"".join(wire.header(10, len(batch)) + batch for batch in batches)
    call = channel.stream_stream(
        f"/{codec.SERVICE}/AssignStream", response_deserializer=pb.AssignStreamResponse.FromString
    )
    replies = list(call(iter([first, b"", wire.header(10, len(good)) + good])))
    codes = [[result.error.code for result in reply.results] for reply in replies]
    assert codes == [[0, 3, 3, 0], [], [0]]
    assert "pixels" in replies[0].results[2].error.message
    assert replies[0].results[3] == replies[2].results[0]
    assert "AssignStreamRequest" in refusal(list, call(iter([b"\xff"])))
    assert "256 batches" in refusal(list, call(iter([b"\x0a\x00" * 257])))


def mutations(seed, count):
    rng = random.Random(seed)
    seeds = [request(TARGETS[:2], omit=[1]).SerializeToString()]
    for head in PRESETS.values():
        layout = layout_for(head, head.grids((64, 96)), batch_size=4)
        seeds.append(codec.encode_request(codec.Batch(TARGETS[:2], layout)))
    for _ in range(count):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.choice([1, 1, 1, 2, 5])):
            at, kind = rng.randrange(len(data)), rng.random()
            if kind < 0.8:
                data[at] = rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])
            else:
                data[at : at + rng.randrange(4)] = rng.randbytes(rng.randrange(1, 9))
        yield bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


@pytest.mark.parametrize("count", [3000, pytest.param(60_000, marks=pytest.mark.long)])
def test_fuzzed_requests_never_cause_an_internal_error(server, count):
    codes = set()
    with grpc.insecure_channel(
        server.address, [("grpc.max_receive_message_length", -1)]
    ) as channel:
        raw = channel.unary_unary(f"/{codec.SERVICE}/Assign")
        for data in mutations(count, count):
            call = raw.future(data, timeout=30)
            assert call.code() in (StatusCode.OK, StatusCode.INVALID_ARGUMENT), data
            codes.add(call.code())
            if call.code() is StatusCode.OK:
                pb.AssignRequest.FromString(data)  # we accept nothing that the library refuses
    assert len(codes) == 2
