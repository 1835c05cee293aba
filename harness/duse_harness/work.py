"""The bytes and the arithmetic that any kernel needs for what the reference does in one call.

A search may end near the limit that follows from these, so what is in doubt is not counted.
"""

import importlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .modes import EagerMode, dense_tensors_in
from .regions import Region, View
from .steps import Step

# These read only part of their first argument, or none of it.
SELECTIVE = (
    *("embedding", "index", "gather", "take", "masked", "scatter", "put", "grid_sampler", "tril"),
    *("triu", "diag", "trace", "searchsorted", "any", "all", "copy", "fill", "zero", "new"),
    *("like", "normal", "uniform"),
)
# These read only their first argument for certain.
CONDITIONAL = ("where", "bucketize")
# These write only part of a tensor that they change.
SCATTERING = ("index", "masked", "scatter", "put", "diagonal")
# These give a matrix of which half or more is zero, so that a product with it has less to do.
SPARSE = ("tril", "triu", "diag", "eye", "scatter")


@dataclass
class Work:
    bytes: int
    flops: float
    # The types of the inputs and weights, any of which a kernel may compute in.
    dtypes: set[torch.dtype]


@dataclass
class Operation:
    reads: list[View]
    writes: list[View]
    flops: float
    # What it reads of the inputs and weights, as they were before the call.
    fetches: list[View]


def is_among(name: str, words: tuple[str, ...]) -> bool:
    return any(f"_{word}_" in f"_{name}_" for word in words)


def views_in(tree: Any) -> list[View]:
    return [View.of(tensor) for tensor in dense_tensors_in(tree)]


def skips_elements(name: str, given: dict[str, Any], result: Any) -> bool:
    """Says whether an operation steps over some of its first argument."""
    if "backward" in name:
        return False
    if name == "convolution" and not given["transposed"]:
        return bool(max(given["stride"]) > min(given["weight"].shape[2:]))
    if "pool" in name and given.get("stride"):
        return bool(max(given["stride"]) > min(given["kernel_size"]))
    is_resized = "upsample" in name or is_among(name, ("pad",))
    return is_resized and bool(result.numel() < next(iter(given.values())).numel())


class WorkWatcher(EagerMode):
    """Lists the operations of a call. Between calls the `inputs` change, and the `weights` stay."""

    def __init__(self, inputs: list[torch.Tensor], weights: list[torch.Tensor]) -> None:
        super().__init__()
        # `FlopCounterMode` would import Dynamo, and its hooks refuse gradients of chosen leaves.
        self.formulas = dict(importlib.import_module("torch.utils.flop_counter").flop_registry)
        aten = torch.ops.aten
        attention = self.formulas[aten._scaled_dot_product_flash_attention]
        self.formulas.setdefault(aten._scaled_dot_product_flash_attention_for_cpu, attention)
        self.varying = {view.storage for view in views_in(inputs)}
        self.given = self.varying | {view.storage for view in views_in(weights)}
        self.updates: list[View] = []
        self.updated: set[StorageWeakRef] = set()
        self.sparse: set[StorageWeakRef] = set()
        self.operations: list[Operation] = []

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name, schema = kwargs or {}, op.overloadpacket.__name__, op._schema
        result = op(*args, **kwargs)
        if op.is_view or op.namespace != "aten" or torch.Tag.inplace_view in op.tags:
            return result
        given = dict(zip((own.name for own in schema.arguments), args, strict=False)) | kwargs
        changed = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
        arguments, writes = views_in(given), views_in([result, [given.get(n) for n in changed]])
        if not changed and {own.storage for own in writes} & {own.storage for own in arguments}:
            # It is a view that does not say so, as that of `_unsafe_view` is.
            return result
        reads, flops = views_in(self.wholly_read(name, given, result)), 0.0
        sources, targets = {v.storage for v in arguments}, {v.storage for v in writes}
        if sources & self.varying:
            self.varying |= targets
            formula = self.formulas.get(op.overloadpacket)
            if formula and not sources & self.sparse:
                flops = formula(*args, **kwargs, out_val=result) / (
                    1 + bool(given.get("is_causal"))
                )
        elif sum(view.size for view in writes) < sum(view.size for view in reads):
            # What follows from the weights alone can be computed once, and is smaller.
            reads = []
        if any(given.get(mask) is not None for mask in ("attn_mask", "attn_bias")):
            reads, flops = [], 0
        if is_among(name, SPARSE):
            self.sparse |= targets
        fetches = [v for v in reads if v.storage in self.given and v.storage not in self.updated]
        if not is_among(name, SCATTERING):
            self.updates += [view for view in writes if view.storage in self.given]
        self.updated |= targets & self.given
        self.operations.append(Operation(reads, writes, flops, fetches))
        return result

    def wholly_read(self, name: str, given: dict[str, Any], result: Any) -> list[Any]:
        """Gives the arguments of which the result needs every element."""
        values = [value for key, value in given.items() if key != "out"]
        if name in CONDITIONAL:
            return values[:1]
        # A loss picks from its scores, but a softmax before it needs them all.
        picks = "nll_loss" in name and all(v.storage in self.given for v in views_in(values[0]))
        is_selective = picks or (is_among(name, SELECTIVE) and name != "_to_copy")
        return values[1:] if is_selective or skips_elements(name, given, result) else values

    def count(self, results: Any) -> tuple[int, float]:
        """Goes back from the results, through the operations whose whole output is needed."""
        needed, read, written = (defaultdict[StorageWeakRef, Region](Region) for _ in range(3))
        # An output that is a view of an input costs nothing.
        for view in [v for v in views_in(results) if v.storage not in self.given] + self.updates:
            needed[view.storage].add(view)
            written[view.storage].add(view)
        flops = 0.0
        for operation in reversed(self.operations):
            if any(needed[view.storage].has_all_of(view) for view in operation.writes):
                flops += operation.flops
                for view in operation.reads:
                    needed[view.storage].add(view)
                for view in operation.fetches:
                    read[view.storage].add(view)
        return sum(region.size() for region in [*read.values(), *written.values()]), flops


def work_of(step: Step, inputs: list[torch.Tensor], weights: list[torch.Tensor]) -> Work:
    """Makes one call. In training the weights change between calls, as the inputs do."""
    watcher = WorkWatcher(inputs + weights * bool(step.leaves), weights)
    with watcher:
        results = step.run()
    return Work(*watcher.count(results), {own.dtype for own in inputs + weights if own.dim()})
