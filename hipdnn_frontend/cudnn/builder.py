"""`pygraph`: a `Graph` with cuDNN's lifecycle, which raises where that returns an `Error`."""
# Nearly every override changes a signature or a result, as cuDNN has it.
# mypy: disable-error-code="override"

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, Self

from hipdnn_backend.descriptors import LAST_RESORT
from hipdnn_backend.model import DataType
from hipdnn_backend.names import hash_name
from hipdnn_frontend.arguments import also_named, instance, integer, refuse_unsupported, text
from hipdnn_frontend.cudnn.choices import knob, knob_type, numbered, numerical_note, numerical_notes
from hipdnn_frontend.cudnn.failures import exception, raise_if_bad
from hipdnn_frontend.cudnn.handles import AnyHandle, resolve
from hipdnn_frontend.cudnn.views import reinterpret
from hipdnn_frontend.enums import BehaviorNote, BuildPlanPolicy, ErrorCode, HeuristicMode
from hipdnn_frontend.errors import Error, FrontendError, action
from hipdnn_frontend.graph import Graph
from hipdnn_frontend.handle import Handle
from hipdnn_frontend.keywords.calls import beside, relabel
from hipdnn_frontend.launcher import uid_of
from hipdnn_frontend.planning import DEFAULT_MODES, Candidate, Modes, VariantPack
from hipdnn_frontend.tensors import Tensor

_LAST_RESORT_ID = hash_name(LAST_RESORT)
_CANNOT_BUILD = ErrorCode.GRAPH_EXECUTION_PLAN_CREATION_FAILED


def _starts_with_handle(arguments: tuple[Any, ...], named: dict[str, Any]) -> bool:
    return not isinstance(arguments[0], dict) if arguments else "variant_pack" in named


def _without_unused(pack: VariantPack) -> VariantPack:
    """cuDNN skips None, and a tensor that has no uid because no node uses it."""
    return {
        key: value
        for key, value in pack.items()
        if key is not None and (not isinstance(key, Tensor) or key.has_uid())
    }


class pygraph(Graph):
    """With no `handle`, it makes its own when it first needs one."""

    _DEFAULT_NAME: ClassVar[str] = ""
    _FIRST_UID = 1

    def __init__(
        self,
        name: str | None = None,
        io_data_type: Any = DataType.NOT_SET,
        intermediate_data_type: Any = DataType.NOT_SET,
        compute_data_type: Any = DataType.NOT_SET,
        handle: AnyHandle | None = None,
        sm_count: None = None,
        sm_version: None = None,
        kernel_cache: None = None,
        device_property: None = None,
        is_dynamic_shape_enabled: bool = False,
        is_override_shape_enabled: bool = False,
    ) -> None:
        self._handle = None if handle is None else resolve(handle)
        self._note_filters: list[tuple[BehaviorNote | numerical_note, bool]] = []
        self._barred_engines: set[int] = set()
        self._workspace_limit: int | None = None
        super().__init__()
        refuse_unsupported(
            sm_count=sm_count,
            sm_version=sm_version,
            kernel_cache=kernel_cache,
            device_property=device_property,
            is_dynamic_shape_enabled=is_dynamic_shape_enabled or None,
        )
        self.set_name(self._DEFAULT_NAME if name is None else name)
        self.set_io_data_type(io_data_type).set_intermediate_data_type(intermediate_data_type)
        self.set_compute_data_type(compute_data_type)
        self.set_override_shape_enabled(is_override_shape_enabled)

    def _resolve(self, handle: AnyHandle) -> Handle:
        return resolve(handle)

    def _default_handle(self, device: str | None) -> Handle:
        return self._handle_for(None) if device is None else super()._default_handle(device)

    def _handle_for(self, given: AnyHandle | None) -> Handle:
        if given is not None:
            return resolve(given)
        if self._handle is None:
            self._handle = Handle()
        return self._handle

    def reshape(
        self, input: Tensor, name: str = "", *, dims: Iterable[int] | None = None
    ) -> Tensor:
        """The input's memory, read through the dims and strides that the caller sets on the result.

        With `dims` it is `Graph.reshape`, which goes by the logical order whatever the strides.
        """
        if dims is not None:
            return super().reshape(input, dims, name=name)
        return reinterpret(self, input, text(name))

    def _extend(self, attributes: Any, compute_data_type: Any, name: str, **inputs: Any) -> Tensor:
        result = super()._extend(attributes, compute_data_type, name, **inputs)
        if attributes.NODE_PREFIX in ("Cos", "Mod", "Pow"):
            relabel(result, "OUT_0")
        return result

    def validate(self) -> None:
        """Infers what the tensors lack. It accepts all that can be built."""
        raise_if_bad(action(self._infer)(as_upstream=False))

    def build_operation_graph(self, handle: AnyHandle | None = None) -> None:
        known = self._handle_for(handle)
        raise_if_bad(super().build_operation_graph(known))
        self._handle = known

    def create_execution_plans(self, modes: Modes = DEFAULT_MODES) -> None:
        raise_if_bad(super().create_execution_plans(modes))

    def _create_plans(self, modes: Modes = DEFAULT_MODES) -> None:
        super()._create_plans(modes)
        # Programs time every plan, which with the reference engine could take hours.
        self._candidates = [
            each
            for each in self._candidates
            if each is self._active or each.engine_id != _LAST_RESORT_ID
        ]

    def check_support(self) -> None:
        raise_if_bad(super().check_support())
        reasons = [self._bar(candidate) for candidate in self._candidates]
        if all(reasons):
            pairs = zip(self._candidates, reasons, strict=True)
            listed = "; ".join(f"{self._name_of(each)}: {reason}" for each, reason in pairs)
            raise exception(ErrorCode.GRAPH_NOT_SUPPORTED, f"every plan is barred. {listed}")

    def build_plans(self, policy: BuildPlanPolicy = BuildPlanPolicy.HEURISTICS_CHOICE) -> None:
        self.check_support()
        raise_if_bad(super().build_plans(policy), _CANNOT_BUILD)

    @also_named("plan_index", "index")
    def build_plan_at_index(self, index: int) -> None:
        # An index out of bounds is the caller's mistake, and not a plan that cannot be built.
        self._candidate_at(index)
        raise_if_bad(super().build_plan_at_index(index), _CANNOT_BUILD)

    def build(
        self,
        handle: AnyHandle | Modes | None = None,
        modes: Modes | None = None,
        policy: BuildPlanPolicy = BuildPlanPolicy.HEURISTICS_CHOICE,
    ) -> None:
        """`build(modes)` and `build(handle, ...)` do every step; `build()` creates no plans."""
        if isinstance(handle, Iterable):
            handle, modes = None, handle
        self.build_operation_graph(handle)
        if handle is not None or modes is not None:
            self.create_execution_plans(DEFAULT_MODES if modes is None else modes)
            self.build_plans(policy)

    @also_named("plan_index", "index")
    def get_plan_name_at_index(self, index: int, handle: AnyHandle | None = None) -> str:
        return self._label(self._candidate_at(index), self._handle_for(handle))

    def _engines(self) -> list[int]:
        ranked = self.get_ranked_engine_ids()
        return [each for each in ranked if each != _LAST_RESORT_ID] or ranked

    def _engine_at(self, index: int) -> int:
        engines = self._engines()
        if not 0 <= integer(index) < len(engines):
            raise FrontendError(f"engine index {index} is out of bounds; there are {len(engines)}")
        return engines[index]

    def get_engine_count(self) -> int:
        """How many apply. They are numbered from 0, best first."""
        return len(self._engines())

    def get_knobs_for_engine(self, engine: int) -> list[knob]:
        return numbered(super().get_knobs_for_engine(self._engine_at(engine)))

    def create_execution_plan(self, engine: int, knobs: Mapping[knob_type | str, int]) -> None:
        """Adds a plan to those that there are."""
        offered = {each.type: each for each in self.get_knobs_for_engine(engine)}
        choices = {}
        for kind, value in knobs.items():
            if kind not in offered or not 0 <= integer(value) <= offered[kind].max_value:
                ranges = ", ".join(f"{key} 0 to {each.max_value}" for key, each in offered.items())
                message = f"engine {engine} has no {kind} of {value}; it has {ranges or 'no knobs'}"
                raise exception(ErrorCode.GRAPH_NOT_SUPPORTED, message)
            choices[offered[kind].knob_id] = offered[kind].values[value]
        self._candidates.append(Candidate(self._engine_at(engine), choices))
        self._activate(self._active or self._candidates[0])

    def _set_candidates(self, candidates: list[Candidate]) -> None:
        """cuDNN's filters outlast the plans that they were set on."""
        filters = (self._barred_engines, self._workspace_limit)
        super()._set_candidates(candidates)
        self._barred_engines, self._workspace_limit = filters
        self._activate(self._active)

    def _bar(self, candidate: Candidate) -> str | None:
        if self._note_filters:
            lowered = self._need_lowered()
            notes = {
                *lowered.behavior_notes(candidate.engine_id),
                *numerical_notes(lowered.bound.handle.device.kind),
            }
            for note, is_wanted in self._note_filters:
                if (note in notes) != is_wanted:
                    return f"it {'lacks' if is_wanted else 'has'} the note {note.name}"
        return super()._bar(candidate)

    def _filter(self, notes: Iterable[Any], kind: type[Any], *, is_wanted: bool) -> Self:
        self._note_filters += [(instance(note, kind), is_wanted) for note in notes]
        self._activate(self._active)
        return self

    def select_behavior_notes(self, notes: Iterable[BehaviorNote]) -> Self:
        return self._filter(notes, BehaviorNote, is_wanted=True)

    def deselect_behavior_notes(self, notes: Iterable[BehaviorNote]) -> Self:
        return self._filter(notes, BehaviorNote, is_wanted=False)

    def select_numeric_notes(self, notes: Iterable[numerical_note]) -> Self:
        return self._filter(notes, numerical_note, is_wanted=True)

    def deselect_numeric_notes(self, notes: Iterable[numerical_note]) -> Self:
        return self._filter(notes, numerical_note, is_wanted=False)

    def get_behavior_notes(self) -> list[BehaviorNote]:
        return self.get_behavior_notes_for_engine(self._need_active().engine_id)

    def get_behavior_notes_for_plan_at_index(self, index: int) -> list[BehaviorNote]:
        return self.get_behavior_notes_for_engine(self._candidate_at(index).engine_id)

    def _execute(
        self,
        handle: AnyHandle,
        variant_pack: VariantPack,
        workspace: object = 0,
        *overrides: Any,
        **named: Any,
    ) -> None:
        self._run(Graph.execute, handle, variant_pack, workspace, *overrides, **named)

    @beside(_execute, when=_starts_with_handle)
    def execute(
        self,
        tensor_to_device_buffer: VariantPack,
        workspace: object,
        handle: AnyHandle | None = None,
        override_uids: Sequence[object] | None = None,
        override_shapes: Sequence[Sequence[int]] | None = None,
        override_strides: Sequence[Sequence[int]] | None = None,
    ) -> None:
        """Also takes `Graph`'s order, `(handle, variant_pack, workspace)`."""
        overrides = (override_uids, override_shapes, override_strides)
        self._run(Graph.execute, handle, tensor_to_device_buffer, workspace, *overrides)

    def _execute_at_index(
        self, handle: AnyHandle, variant_pack: VariantPack, *rest: Any, **named: Any
    ) -> None:
        self._run(Graph.execute_plan_at_index, handle, variant_pack, *rest, **named)

    @beside(_execute_at_index, when=_starts_with_handle)
    def execute_plan_at_index(
        self,
        tensor_to_device_buffer: VariantPack,
        workspace: object,
        index: int,
        handle: AnyHandle | None = None,
        override_uids: Sequence[object] | None = None,
        override_shapes: Sequence[Sequence[int]] | None = None,
        override_strides: Sequence[Sequence[int]] | None = None,
    ) -> None:
        """Also takes `Graph`'s order, `(handle, variant_pack, workspace, plan_index)`."""
        rest = (workspace, index, override_uids, override_shapes, override_strides)
        self._run(Graph.execute_plan_at_index, handle, tensor_to_device_buffer, *rest)

    def _run(
        self,
        method: Callable[..., Error],
        handle: AnyHandle | None,
        pack: VariantPack,
        *rest: Any,
        **named: Any,
    ) -> None:
        known = self._handle_for(handle)
        if None in instance(pack, dict):
            pack = _without_unused(pack)
        try:
            error = method(self, known, pack, *rest, **named)
        except ValueError:
            # Unused tensors are rare, so they are looked for only once a pack is refused.
            if len(used := _without_unused(pack)) == len(pack):
                raise
            pack = used
            error = method(self, known, pack, *rest, **named)
        if error.code is not ErrorCode.OK:
            raise_if_bad(error, None if self._covers(pack) else ErrorCode.INVALID_VARIANT_PACK)

    def _covers(self, pack: VariantPack) -> bool:
        if self._lowered is None:
            return True
        spec = self._lowered.bound.spec
        return set(map(uid_of, pack)) >= {tensor.uid for tensor in spec.inputs + spec.outputs}

    def populate_cuda_graph(self, *arguments: Any, **named: Any) -> NoReturn:
        raise NotImplementedError("populate_cuda_graph is not supported; capture execute instead")

    def update_cuda_graph(self, *arguments: Any, **named: Any) -> NoReturn:
        raise NotImplementedError("update_cuda_graph is not supported; capture execute instead")

    def serialize(self) -> list[int]:
        """The bytes of `to_binary`, which cuDNN itself cannot read."""
        return list(self.to_binary())

    def deserialize(self, handle_: Any = None, pyobj: Any = None) -> None:
        """Takes `([handle,] data)`. Bytes give a graph ready to execute; a str is read as JSON."""
        handle, data = (None, handle_) if pyobj is None else (handle_, pyobj)
        unreadable = ErrorCode.UNSUPPORTED_GRAPH_FORMAT
        if isinstance(data, str):
            raise_if_bad(self.from_json(data), unreadable)
            self._handle = self._handle if handle is None else resolve(handle)
            return
        known = self._handle_for(handle)
        raise_if_bad(self.from_binary(known, bytes(iter(data))), unreadable)
        self._handle = known
        if not self._candidates:
            self.create_execution_plans([HeuristicMode.A])
            self.build_plans()

    def query_tensor_attributes_of_uid(self, uid: int) -> Tensor:
        for tensor in self.get_tensors():
            if tensor.has_uid() and tensor.get_uid() == uid:
                return tensor
        raise FrontendError(f"the graph has no tensor with uid {uid}")

    @contextlib.contextmanager
    def _unchanged(self) -> Iterator[None]:
        """Undoes inference, which would fix the types of tensors that are yet to become outputs."""
        members = [vars(each) for each in (*self.get_tensors(), *self.get_nodes())]
        saved = [dict(each) for each in members]
        try:
            yield
        finally:
            for now, before in zip(members, saved, strict=True):
                now.clear()
                now.update(before)

    def key(self) -> int:
        """Equal for equal graphs, in any process."""
        with self._unchanged():
            return hash_name(self.to_json()) % 2**64

    def __repr__(self) -> str:
        try:
            with self._unchanged():
                return self.to_json()
        except FrontendError as error:
            return json.dumps({"name": self.get_name(), "incomplete": str(error)})


class NamedGraph(pygraph):
    """`cudnn.pygraph`, whose default name is cuDNN's."""

    _DEFAULT_NAME = "test_graph"
