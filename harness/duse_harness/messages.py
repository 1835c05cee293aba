"""What duse and the harness say to each other. Each type mirrors a Rust type of the same name."""

from typing import Any, Literal, TypedDict

from .shipped.verified import Verified

Json = dict[str, Any]
DeviceKind = Literal["cpu", "cuda", "npu"]
Precision = Literal["fp32", "tf32", "bf16", "fp16"]
Sharing = Literal["device", "host"]
RejectionKind = Literal["build", "crash", "mismatch", "violation"]


class Tolerance(TypedDict):
    relative: float
    nudge: float
    rounding: float | None


class Shape(TypedDict, total=False):
    kind: Literal["scaled", "negative", "spiked", "sorted", "tied", "skewed"]
    factor: float
    offset: float
    is_across: bool
    is_low: bool


class Pattern(TypedDict):
    name: str
    shape: Shape
    is_signed: bool
    is_first_only: bool
    is_floats_only: bool
    reorders_stored: bool
    slack: float | None
    largest_intermediate: float | None


class Plan(TypedDict):
    tolerances: dict[str, Tolerance]
    loosest: float
    margin: float
    spare_elements: int
    most_nudges: int
    fewest_variants: int
    longest_dispute: float
    longest_sorted: int
    sample: int
    patterns: list[list[Pattern]]


class Bounds(TypedDict):
    rtol: float
    atol: float
    outliers: float
    frees_outliers: bool
    cap: float | None


class Workload(TypedDict):
    axes: dict[str, int]
    inputs: dict[str, Json]
    tolerance: Bounds | None


class Definition(TypedDict):
    axes: dict[str, Json]
    inputs: dict[str, Json]
    outputs: dict[str, Json]
    custom_inputs_entrypoint: str | None
    workloads: list[Workload]


class Fork(TypedDict):
    role: Literal["preload", "machine", "judge", "runner", "whole_model"]
    environment: dict[str, str]


class Machine(TypedDict, total=False):
    kind: DeviceKind
    name: str
    details: str
    capability: str
    count: int
    python: str
    torch: str
    triton: str
    threads: int
    has_headers: bool
    paths: list[str]
    programs: str


class Setting(TypedDict):
    """What a judge and its runners have in common. The judge writes to `folder`, and they read."""

    kind: DeviceKind
    precision: Precision
    sharing: Sharing
    backward: bool
    compiles_triton: bool
    folder: str


class Start(TypedDict):
    setting: Setting
    task: str
    definition: Definition | None
    tolerance: Bounds | None
    keeps_tolerances: bool
    plan: Plan


class Build(TypedDict):
    setting: Setting
    path: str
    is_reference: bool
    is_compiled: bool
    scratch: str
    rules: Json | None


class CaseFacts(TypedDict):
    label: str
    inputs: str
    outputs: str
    base_time: float


class Shipping(TypedDict):
    verified: Verified
    modules: dict[str, str]
    has_products: bool


class TaskFacts(TypedDict):
    cases: list[CaseFacts]
    weights: list[str]
    updates: list[str]
    gradients: list[str]
    bounds_whole_errors: bool
    has_varying_forms: bool
    sharing: Sharing
    shipping: Shipping


class Checked(TypedDict):
    has_kernel: bool
    uses_framework: bool


class Sample(TypedDict):
    time: float
    preempted: float
    host_time: float | None
    lag: float
    overhead: float


class Round(TypedDict):
    reference: Sample
    candidate: Sample


class Launch(TypedDict):
    name: str
    time: float
    is_own: bool


class Demand(TypedDict):
    amount: float
    rate: float


class Roofline(TypedDict):
    memory: Demand
    arithmetic: Demand | None


class Fault(Exception):
    """Ends a request. Its reply says whose fault it is."""

    def __init__(self, fault: str, **details: str | None) -> None:
        super().__init__(details.get("message") or fault)
        self.reply: Json = {"fault": fault, **details}


class Rejected(Fault):
    """The candidate is at fault."""

    def __init__(self, kind: RejectionKind, message: str) -> None:
        super().__init__("rejected", kind=kind, message=message)
        self.kind = kind


class TaskFault(Fault):
    """The task or its reference is at fault. `is_usable` says whether its device still works."""

    def __init__(
        self, message: str, is_out_of_memory: bool = False, is_usable: bool = True
    ) -> None:
        super().__init__("task", message=message)
        self.is_out_of_memory, self.is_usable = is_out_of_memory, is_usable


class SharingFault(Fault):
    """A step of sharing the device's memory failed."""

    def __init__(self, message: str) -> None:
        super().__init__("sharing", message=message)


class ReferenceLost(Fault):
    """The reference died, hung or broke its device, on the named pattern if there is one."""

    def __init__(self, pattern: str | None = None) -> None:
        super().__init__("reference_lost", pattern=pattern)
