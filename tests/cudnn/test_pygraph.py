"""The module's functions, `pygraph`'s lifecycle, and what `hipdnn_frontend` itself has of them."""

import functools
import json

import pytest

import hipdnn_frontend as hipdnn
import hipdnn_frontend.cudnn as cudnn
from tests.cudnn.helpers import DOUBLE, MODES, cpu_handle, new_graph, random, workspace_for
from tests.frontend.helpers import TUNABLE, fixture_handle, tunable_handle, unary

torch = pytest.importorskip("torch")

NotSupported = cudnn.cudnnGraphNotSupportedError


class Negation:
    def __init__(self, graph=None):
        self.graph = graph or new_graph()
        self.x, self.y = random(4, 6), torch.zeros(4, 6, dtype=torch.float64)
        self.X = self.graph.tensor(dim=[4, 6], stride=[6, 1], data_type=torch.float64, name="x")
        self.Y = self.graph.neg(self.X, DOUBLE).set_output(True).set_data_type(DOUBLE)
        self.pack = {self.X: self.x, self.Y: self.y}

    def check(self):
        assert torch.equal(self.y, -self.x)
        self.y.zero_()


def test_handles_are_integers_that_live_until_destroyed():
    handle = cudnn.create_handle(device="cpu")
    assert type(handle) is int and cudnn.get_stream(handle) == 0
    cudnn.set_stream(handle=handle, stream=0)
    cudnn.destroy_handle(handle)
    for use in (cudnn.get_stream, cudnn.destroy_handle, lambda gone: cudnn.pygraph(handle=gone)):
        with pytest.raises(RuntimeError, match="destroyed"):
            use(handle)
    assert (cudnn.backend_version(), cudnn.backend_version_string()) == (92200, "9.22.0")


def test_the_steps_return_none_and_uids_start_at_one(monkeypatch):
    monkeypatch.setenv("HIPDNN_DEVICE", "cpu")
    case = Negation(cudnn.pygraph())
    graph = case.graph
    assert graph.validate() is graph.build_operation_graph() is None
    assert graph.create_execution_plans(MODES) is graph.check_support() is None
    assert graph.build_plans(cudnn.build_plan_policy.ALL) is None
    assert graph.execute(case.pack, workspace_for(graph)) is None
    case.check()
    assert (case.X.get_uid(), case.Y.get_uid(), graph.get_name()) == (1, 2, "test_graph")
    assert graph.query_tensor_attributes_of_uid(2) is case.Y


def test_each_form_of_build():
    first, second = Negation(), Negation(hipdnn.pygraph())
    first.graph.build()
    assert first.X.has_uid() and first.graph.get_execution_plan_count() == 0
    second.graph.build(hipdnn.create_handle(device="cpu"))
    second.graph.execute(second.pack, None)
    second.check()


def test_each_form_of_execute():
    case, handle = Negation(), cpu_handle()
    graph, pack = case.graph, case.pack
    virtual = graph.exp(case.X)
    graph.build(MODES)
    space = workspace_for(graph)
    addresses = {tensor.get_uid(): array.data_ptr() for tensor, array in pack.items()}
    for call in (
        lambda: graph.execute({**pack, None: None, virtual: case.x}, space, handle),
        lambda: graph.execute({**pack, graph.tensor([1], [1]): case.x}, space),
        lambda: graph.execute(tensor_to_device_buffer=addresses, workspace=space.data_ptr()),
        lambda: graph.execute({key: array.numpy() for key, array in pack.items()}, 0),
        lambda: graph.execute(handle, pack, workspace=space),
        lambda: graph.execute(handle=handle, variant_pack=pack),
        lambda: graph.execute_plan_at_index(pack, space, index=0, handle=handle),
        lambda: graph.execute_plan_at_index(handle, pack, space, plan_index=0),
    ):
        call()
        case.check()


def test_override_shapes():
    case = Negation(new_graph(is_override_shape_enabled=True))
    case.graph.build(MODES)
    case.graph.execute(case.pack, None, None, [1, 2], [[2, 6]] * 2, [[6, 1]] * 2)
    assert torch.equal(case.y[:2], -case.x[:2]) and not case.y[2:].any()


def test_failures_raise_cudnns_exceptions():
    graph = new_graph()
    image = graph.tensor_like(random(1, 2, 3, 3))
    graph.conv_fprop(image, image)
    with pytest.raises(ValueError, match="padding is not set"):
        graph.validate()
    assert "padding is not set" in cudnn.get_last_error_string()

    graph = new_graph()
    graph.matmul(graph.tensor_like(random(1, 2, 3)), graph.tensor_like(random(1, 4, 5)))
    with pytest.raises(RuntimeError) as caught:
        graph.validate()
    assert not isinstance(caught.value, NotSupported)

    graph = new_graph()
    custom = hipdnn.CustomOpAttributes().set_custom_op_id("nobody.knows")
    (result,) = graph.custom_op([graph.tensor_like(random(2))], 1, custom)
    result.set_dim([2]).set_stride([1]).set_output(True)
    with pytest.raises(NotSupported):
        graph.build(MODES)

    case = Negation()
    with pytest.raises(RuntimeError, match="not built"):
        case.graph.execute({}, None)
    case.graph.build(MODES)
    with pytest.raises(ValueError, match="'x'"):
        case.graph.execute({case.Y: case.y}, None)


def method(name, tensor_count=0):
    return functools.partial(getattr(cudnn.pygraph(), name), *[cudnn.tensor()] * tensor_count)


def giving(value, call, *parameters):
    return {name: functools.partial(call, **{name: value}) for name in parameters}


ABSENT_METHODS = (
    "sdpa_fp8_backward",
    "sdpa_mxfp8",
    "sdpa_mxfp8_backward",
    "populate_cuda_graph",
    "update_cuda_graph",
)
UNSUPPORTED = {
    "create_kernel_cache": cudnn.create_kernel_cache,
    "create_device_properties": lambda: cudnn.create_device_properties(0),
    **{name: functools.partial(method(name), 0, handle=None) for name in ABSENT_METHODS},
    **giving(0, cudnn.pygraph, "sm_count", "sm_version", "kernel_cache", "device_property"),
    **giving(True, cudnn.pygraph, "is_dynamic_shape_enabled"),
    **giving(cudnn.tensor_reordering.F16x16, cudnn.tensor().set_reordering_type, "reordering_type"),
    **giving(print, method("sdpa_fp8", 9), "fn"),
    **giving(print, method("sdpa_backward", 6), "score_mod", "score_mod_bprop"),
    **giving(cudnn.tensor(), method("sdpa_backward", 6), "sink_token", "dSink_token", "rng_dump"),
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_what_is_not_supported_says_so(name):
    with pytest.raises(NotImplementedError, match=name):
        UNSUPPORTED[name]()


def test_a_tensor_is_never_reordered():
    plain, interleaved = cudnn.tensor_reordering.NONE, cudnn.tensor_reordering.F16x16
    assert hipdnn.Graph.tensor([1], [1], reordering_type=plain).get_reordering_type() is plain
    with pytest.raises(NotImplementedError, match="reordering_type"):
        hipdnn.Graph.tensor([1], [1], reordering_type=interleaved)


def test_hipdnns_own_calls_take_an_integer_handle():
    case, handle = Negation(), cpu_handle()
    graph = case.graph
    graph.compile(handle)(case.pack)
    case.check()
    assert graph.from_binary(handle, graph.to_binary()).is_good()
    graph.build(MODES)
    assert graph.execute_timed_ext(handle, case.pack)[0].is_good()
    case.check()
    (result,) = graph.autotune(handle, case.pack)
    case.check()
    assert result.engine_name == graph.get_plan_name(handle) == "LLVM_ENGINE"
    assert graph.get_engine_configs(handle=handle)[0].engine_name == "LLVM_ENGINE"


def test_compile_uses_the_graphs_own_handle_unless_a_device_is_named():
    handle = tunable_handle()
    graph = Negation(cudnn.pygraph(handle=handle)).graph
    assert graph.compile().handle is handle
    assert graph.compile(device="cpu").handle is not handle


def test_a_plan_that_is_rebuilt_on_loading_has_no_reference_engine_beside_it():
    data = unary()[0].compile(tunable_handle(), engine=TUNABLE).to_binary()
    graph = cudnn.pygraph()
    with pytest.warns(RuntimeWarning, match="saved plan is refused"):
        graph.deserialize(cpu_handle(), data)
    assert graph.get_execution_plan_count() == 1


def test_a_tuning_loop_never_meets_the_reference_engine():
    case = Negation()
    case.graph.build(MODES)
    assert case.graph.get_execution_plan_count() == case.graph.get_engine_count() == 1
    assert case.graph.get_plan_name_at_index(index=0) == "LLVM_ENGINE"
    assert case.graph.get_workspace_size_plan_at_index(index=0) == case.graph.get_workspace_size()
    notes = case.graph.get_behavior_notes()
    assert cudnn.behavior_note.RUNTIME_COMPILATION in notes
    assert notes == case.graph.get_behavior_notes_for_plan_at_index(0)
    with pytest.raises(RuntimeError, match="out of bounds"):
        case.graph.build_plan_at_index(1)


def test_knobs_are_numbered_and_each_choice_adds_a_plan():
    graph = Negation(cudnn.pygraph(handle=fixture_handle("knobs"))).graph
    graph.build()
    offered = [
        (engine, knob)
        for engine in range(graph.get_engine_count())
        for knob in graph.get_knobs_for_engine(engine)
    ]
    assert offered
    for count, (engine, knob) in enumerate(offered, 1):
        graph.create_execution_plan(engine, {knob.type: knob.max_value})
        graph.build_plan_at_index(count - 1)
        assert graph.get_execution_plan_count() == count
        assert graph._active.knobs == {knob.knob_id: knob.values[-1]}
        with pytest.raises(NotSupported, match=f"0 to {knob.max_value}"):
            graph.create_execution_plan(engine, {knob.type: knob.max_value + knob.stride})


@pytest.mark.parametrize(
    ("method", "argument", "is_barred"),
    [
        ("deselect_engines", ["LLVM_ENGINE"], True),
        ("deselect_engines", ["eng4"], False),
        ("deselect_behavior_notes", [cudnn.behavior_note.RUNTIME_COMPILATION], True),
        ("select_behavior_notes", [cudnn.behavior_note.RUNTIME_COMPILATION], False),
        ("select_behavior_notes", [cudnn.behavior_note.CUBLASLT_DEPENDENCY], True),
        ("deselect_numeric_notes", [cudnn.numerical_note.NONDETERMINISTIC], False),
        ("select_numeric_notes", [cudnn.numerical_note.WINOGRAD], True),
    ],
)
def test_filters_outlast_the_creation_of_plans(method, argument, is_barred):
    case = Negation()
    getattr(case.graph, method)(argument)
    if is_barred:
        with pytest.raises(NotSupported, match="LLVM_ENGINE: it"):
            case.graph.build(MODES)
    else:
        case.graph.build(MODES)
        case.graph.execute(case.pack, None)
        case.check()


@pytest.mark.parametrize("is_built", [True, False])
def test_a_deserialized_graph_executes(is_built):
    case = Negation()
    if is_built:
        case.graph.build(MODES)
    data = case.graph.serialize()
    assert isinstance(data, list)
    loaded = cudnn.pygraph()
    loaded.deserialize(cpu_handle(), data)
    loaded.execute({1: case.x, 2: case.y}, workspace_for(loaded))
    case.check()
    with pytest.raises(NotSupported):
        loaded.deserialize(data[:40])
    loaded.execute({1: case.x, 2: case.y}, workspace_for(loaded))
    case.check()


def test_repr_is_json_and_changes_nothing():
    graph = cudnn.pygraph("g", torch.float16, torch.float32, torch.float32, cpu_handle())
    assert "no operations" in json.loads(repr(graph))["incomplete"]
    y = graph.neg(graph.tensor([2], [1]))
    repr(graph)
    assert y.get_data_type() is cudnn.data_type.NOT_SET and not y.has_uid()
    y.set_output(True)
    loaded = cudnn.pygraph()
    loaded.deserialize(repr(graph))
    assert loaded.query_tensor_attributes_of_uid(2).get_data_type() is cudnn.data_type.HALF
    assert loaded.key() == graph.key() != Negation().graph.key()


def test_jit_builds_and_graph_cache_drops_the_oldest():
    described = []

    @cudnn.jit(heur_modes=MODES)
    @cudnn.graph_cache(key_fn=lambda size: size, maxsize=2)
    def negation(size):
        described.append(size)
        with cudnn.graph(cpu_handle()) as (graph, _):
            x = graph.tensor([size], [1])
            return graph, [x, graph.neg(x).set_output(True)]

    for size in (2, 3, 2, 4, 3, 2):
        graph, uids = negation(size)
        x, y = torch.ones(size).half(), torch.zeros(size).half()
        graph.execute(dict(zip(uids, (x, y), strict=True)), None)
        assert torch.equal(y, -x)
    assert described == [2, 3, 4, 2]


def test_the_frontend_has_cudnns_names_for_its_own_objects():
    twins = {
        "tensor": "Tensor",
        "data_type": "DataType",
        "heur_mode": "HeuristicMode",
        "norm_forward_phase": "NormFwdPhase",
        "reduction_mode": "ReductionMode",
        "convolution_mode": "ConvolutionMode",
        "build_plan_policy": "BuildPlanPolicy",
        "behavior_note": "BehaviorNote",
        "diagonal_alignment": "DiagonalAlignment",
        "attention_implementation": "AttentionImplementation",
        "moe_grouped_matmul_mode": "MoeGroupedMatmulMode",
        "scalar_type": "ScalarType",
        "cudnnGraphNotSupportedError": "GraphNotSupportedError",
    }
    for name, twin in twins.items():
        assert getattr(cudnn, name) is getattr(hipdnn, name) is getattr(hipdnn, twin)
    assert issubclass(hipdnn.pygraph, hipdnn.Graph) and hipdnn.pygraph().get_name() == ""


def test_graph_takes_keyword_calls_and_goes_on_returning_errors():
    case, handle = Negation(hipdnn.Graph()), hipdnn.create_handle(device="cpu")
    assert case.graph.build_plans().is_bad()
    assert case.graph.build(handle).is_good() and case.X.get_uid() == 0
    assert case.graph.execute_plan_at_index(handle, case.pack, 0, index=0).is_good()
    case.check()
    assert case.graph.tensor_like(input=case.x).get_dim() == [4, 6]
    with pytest.raises(TypeError):
        case.graph.matmul(case.X, case.X, hipdnn.MatmulAttributes(), name="mixed")
    with pytest.raises(TypeError, match="not both"):
        case.graph.conv_fprop(case.X, case.X, padding=[1], post_padding=[0])
    with pytest.raises(ValueError, match="complex64"):
        case.graph.tensor([1], [1], torch.complex64)
