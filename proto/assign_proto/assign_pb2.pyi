from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

ANCHORS_AT_CENTRE: AnchorsAt
ANCHORS_AT_CORNER: AnchorsAt
ANCHORS_AT_UNSPECIFIED: AnchorsAt
COLLISIONS_BEST_FIT: Collisions
COLLISIONS_FIRST: Collisions
COLLISIONS_KEEP: Collisions
COLLISIONS_LAST: Collisions
COLLISIONS_UNSPECIFIED: Collisions
DESCRIPTOR: _descriptor.FileDescriptor
REPLY_FIELD_A: ReplyField
REPLY_FIELD_ANCH: ReplyField
REPLY_FIELD_B: ReplyField
REPLY_FIELD_GI: ReplyField
REPLY_FIELD_GJ: ReplyField
REPLY_FIELD_IGNORED: ReplyField
REPLY_FIELD_SRC: ReplyField
REPLY_FIELD_TBOX: ReplyField
REPLY_FIELD_TCLS: ReplyField
REPLY_FIELD_UNMATCHED: ReplyField
REPLY_FIELD_UNSPECIFIED: ReplyField
SPACING_IMAGE: Spacing
SPACING_STRIDE: Spacing
SPACING_UNSPECIFIED: Spacing

class ATSS(_message.Message):
    __slots__ = ["topk"]
    TOPK_FIELD_NUMBER: _ClassVar[int]
    topk: int
    def __init__(self, topk: _Optional[int] = ...) -> None: ...

class AssignRequest(_message.Message):
    __slots__ = ["layout", "omit", "targets"]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    OMIT_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    layout: Layout
    omit: _containers.RepeatedScalarFieldContainer[ReplyField]
    targets: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, targets: _Optional[_Iterable[float]] = ..., layout: _Optional[_Union[Layout, _Mapping]] = ..., omit: _Optional[_Iterable[_Union[ReplyField, str]]] = ...) -> None: ...

class AssignResponse(_message.Message):
    __slots__ = ["a", "anch", "b", "gi", "gj", "ignored", "ignored_counts", "positive_counts", "src", "tbox", "tcls", "unmatched"]
    ANCH_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    GI_FIELD_NUMBER: _ClassVar[int]
    GJ_FIELD_NUMBER: _ClassVar[int]
    IGNORED_COUNTS_FIELD_NUMBER: _ClassVar[int]
    IGNORED_FIELD_NUMBER: _ClassVar[int]
    POSITIVE_COUNTS_FIELD_NUMBER: _ClassVar[int]
    SRC_FIELD_NUMBER: _ClassVar[int]
    TBOX_FIELD_NUMBER: _ClassVar[int]
    TCLS_FIELD_NUMBER: _ClassVar[int]
    UNMATCHED_FIELD_NUMBER: _ClassVar[int]
    a: _containers.RepeatedScalarFieldContainer[int]
    anch: _containers.RepeatedScalarFieldContainer[float]
    b: _containers.RepeatedScalarFieldContainer[int]
    gi: _containers.RepeatedScalarFieldContainer[int]
    gj: _containers.RepeatedScalarFieldContainer[int]
    ignored: _containers.RepeatedScalarFieldContainer[int]
    ignored_counts: _containers.RepeatedScalarFieldContainer[int]
    positive_counts: _containers.RepeatedScalarFieldContainer[int]
    src: _containers.RepeatedScalarFieldContainer[int]
    tbox: _containers.RepeatedScalarFieldContainer[float]
    tcls: _containers.RepeatedScalarFieldContainer[int]
    unmatched: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, positive_counts: _Optional[_Iterable[int]] = ..., b: _Optional[_Iterable[int]] = ..., a: _Optional[_Iterable[int]] = ..., gj: _Optional[_Iterable[int]] = ..., gi: _Optional[_Iterable[int]] = ..., tcls: _Optional[_Iterable[int]] = ..., src: _Optional[_Iterable[int]] = ..., tbox: _Optional[_Iterable[float]] = ..., anch: _Optional[_Iterable[float]] = ..., unmatched: _Optional[_Iterable[int]] = ..., ignored_counts: _Optional[_Iterable[int]] = ..., ignored: _Optional[_Iterable[int]] = ...) -> None: ...

class AssignStreamRequest(_message.Message):
    __slots__ = ["batches"]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    batches: _containers.RepeatedCompositeFieldContainer[AssignRequest]
    def __init__(self, batches: _Optional[_Iterable[_Union[AssignRequest, _Mapping]]] = ...) -> None: ...

class AssignStreamResponse(_message.Message):
    __slots__ = ["results"]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[BatchResult]
    def __init__(self, results: _Optional[_Iterable[_Union[BatchResult, _Mapping]]] = ...) -> None: ...

class BatchError(_message.Message):
    __slots__ = ["code", "message"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class BatchResult(_message.Message):
    __slots__ = ["assignment", "error"]
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    assignment: AssignResponse
    error: BatchError
    def __init__(self, assignment: _Optional[_Union[AssignResponse, _Mapping]] = ..., error: _Optional[_Union[BatchError, _Mapping]] = ...) -> None: ...

class CenterCell(_message.Message):
    __slots__ = ["min_size"]
    MIN_SIZE_FIELD_NUMBER: _ClassVar[int]
    min_size: float
    def __init__(self, min_size: _Optional[float] = ...) -> None: ...

class FCOS(_message.Message):
    __slots__ = ["radius"]
    RADIUS_FIELD_NUMBER: _ClassVar[int]
    radius: float
    def __init__(self, radius: _Optional[float] = ...) -> None: ...

class Head(_message.Message):
    __slots__ = ["anchor_table", "anchors_at", "atss", "center_cell", "collisions", "fcos", "levels", "max_iou", "num_classes", "rescue", "shape_iou", "size_ratio", "spacing"]
    ANCHORS_AT_FIELD_NUMBER: _ClassVar[int]
    ANCHOR_TABLE_FIELD_NUMBER: _ClassVar[int]
    ATSS_FIELD_NUMBER: _ClassVar[int]
    CENTER_CELL_FIELD_NUMBER: _ClassVar[int]
    COLLISIONS_FIELD_NUMBER: _ClassVar[int]
    FCOS_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    MAX_IOU_FIELD_NUMBER: _ClassVar[int]
    NUM_CLASSES_FIELD_NUMBER: _ClassVar[int]
    RESCUE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_IOU_FIELD_NUMBER: _ClassVar[int]
    SIZE_RATIO_FIELD_NUMBER: _ClassVar[int]
    SPACING_FIELD_NUMBER: _ClassVar[int]
    anchor_table: _containers.RepeatedScalarFieldContainer[float]
    anchors_at: AnchorsAt
    atss: ATSS
    center_cell: CenterCell
    collisions: Collisions
    fcos: FCOS
    levels: _containers.RepeatedCompositeFieldContainer[Level]
    max_iou: MaxIoU
    num_classes: int
    rescue: bool
    shape_iou: ShapeIoU
    size_ratio: SizeRatio
    spacing: Spacing
    def __init__(self, levels: _Optional[_Iterable[_Union[Level, _Mapping]]] = ..., anchor_table: _Optional[_Iterable[float]] = ..., num_classes: _Optional[int] = ..., collisions: _Optional[_Union[Collisions, str]] = ..., rescue: bool = ..., anchors_at: _Optional[_Union[AnchorsAt, str]] = ..., spacing: _Optional[_Union[Spacing, str]] = ..., size_ratio: _Optional[_Union[SizeRatio, _Mapping]] = ..., shape_iou: _Optional[_Union[ShapeIoU, _Mapping]] = ..., center_cell: _Optional[_Union[CenterCell, _Mapping]] = ..., max_iou: _Optional[_Union[MaxIoU, _Mapping]] = ..., atss: _Optional[_Union[ATSS, _Mapping]] = ..., fcos: _Optional[_Union[FCOS, _Mapping]] = ...) -> None: ...

class Layout(_message.Message):
    __slots__ = ["batch_size", "head", "image_size", "preset", "shapes"]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    IMAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PRESET_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    batch_size: int
    head: Head
    image_size: Size
    preset: str
    shapes: _containers.RepeatedCompositeFieldContainer[Size]
    def __init__(self, preset: _Optional[str] = ..., head: _Optional[_Union[Head, _Mapping]] = ..., shapes: _Optional[_Iterable[_Union[Size, _Mapping]]] = ..., image_size: _Optional[_Union[Size, _Mapping]] = ..., batch_size: _Optional[int] = ...) -> None: ...

class Level(_message.Message):
    __slots__ = ["anchors", "mask", "stride"]
    ANCHORS_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    anchors: _containers.RepeatedScalarFieldContainer[float]
    mask: _containers.RepeatedScalarFieldContainer[int]
    stride: float
    def __init__(self, stride: _Optional[float] = ..., anchors: _Optional[_Iterable[float]] = ..., mask: _Optional[_Iterable[int]] = ...) -> None: ...

class ListPresetsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListPresetsResponse(_message.Message):
    __slots__ = ["presets"]
    PRESETS_FIELD_NUMBER: _ClassVar[int]
    presets: _containers.RepeatedCompositeFieldContainer[Preset]
    def __init__(self, presets: _Optional[_Iterable[_Union[Preset, _Mapping]]] = ...) -> None: ...

class MaxIoU(_message.Message):
    __slots__ = ["allow_low_quality", "high", "low"]
    ALLOW_LOW_QUALITY_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    allow_low_quality: bool
    high: float
    low: float
    def __init__(self, high: _Optional[float] = ..., low: _Optional[float] = ..., allow_low_quality: bool = ...) -> None: ...

class Preset(_message.Message):
    __slots__ = ["head", "name"]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    head: Head
    name: str
    def __init__(self, name: _Optional[str] = ..., head: _Optional[_Union[Head, _Mapping]] = ...) -> None: ...

class ShapeIoU(_message.Message):
    __slots__ = ["iou_thresh"]
    IOU_THRESH_FIELD_NUMBER: _ClassVar[int]
    iou_thresh: float
    def __init__(self, iou_thresh: _Optional[float] = ...) -> None: ...

class Size(_message.Message):
    __slots__ = ["height", "width"]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    height: int
    width: int
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ...) -> None: ...

class SizeRatio(_message.Message):
    __slots__ = ["anchor_t", "reach"]
    ANCHOR_T_FIELD_NUMBER: _ClassVar[int]
    REACH_FIELD_NUMBER: _ClassVar[int]
    anchor_t: float
    reach: float
    def __init__(self, anchor_t: _Optional[float] = ..., reach: _Optional[float] = ...) -> None: ...

class ReplyField(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Collisions(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class AnchorsAt(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Spacing(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
