"""What duse and a whole model's workers say to each other. Each type mirrors a Rust type."""

from typing import TypedDict

from ..messages import Json, Plan, Setting


class Import(TypedDict):
    """Where one of the user's modules is. A namespace package has no file."""

    file: str | None
    folders: list[str] | None


class Needs(TypedDict):
    """What the unchanged model has read."""

    files: list[str]
    # The folders that it has listed, such as a checkpoint's.
    folders: list[str]
    imports: dict[str, Import]


class Open(TypedDict):
    """A worker's first message."""

    setting: Setting
    model: str
    # The user's current folder, from which the model may load its files.
    user_folder: str
    scratch: str
    rules: Json | None
    plan: Plan
    # Whether it will be asked for its `Needs`.
    watches_files: bool
    imports: dict[str, Import] | None


class Selection(TypedDict):
    top: int | None
    least_share: float
    # Patterns for dotted names or classes. With none, duse chooses.
    modules: list[str]


class ModuleTask(TypedDict):
    name: str
    text: str
    modules: list[str]
    cases: int
    # Its share of the time in each of the model's cases.
    shares: list[float]


class Skipped(TypedDict):
    modules: list[str]
    reason: str


class Extraction(TypedDict):
    tasks: list[ModuleTask]
    skipped: list[Skipped]
    notes: list[str]


class Placement(TypedDict):
    """The modules that compute what a winner's task does."""

    # Their fingerprints, by dotted name.
    modules: dict[str, int]
    # The task's tensors that are neither learned nor random.
    constants: list[str]
    needs_dense_inputs: bool


class Unwritable(Exception):
    """Says why a module cannot be made a task."""
