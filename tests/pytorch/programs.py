"""Random PyTorch programs, in which views, broadcasts, mutations and heavy operators meet."""

import contextlib
import math
import random
import re
from dataclasses import dataclass, replace

import torch

from tests.pytorch.helpers import DEVICE

# `x` and `y` are any values, and `b` broadcasts to `x`. `W[...]` is a new weight and `B[...]` a new
# buffer. Thresholds are odd, so that no value lands on one.
VIEWS = """{x}.permute({order}); {x}.transpose({d}, {e}); {x}.reshape({factors}); {x}.flatten({e})
    {x}.unsqueeze({d}); {x}.squeeze(); {x}[{part}]; {x}.select({d}, {at}); {x}.expand({larger})
    {x}.contiguous(); {x}.clone(); {x}.chunk(2, {d})[-1]; {x}.unbind({d})[{at}]; {x}.detach()
    {x}.unflatten({d}, {pieces}); {b}.expand({shape}); {x}.movedim({d}, {e})
    {x}.diagonal(0, {d}, {e}); {x}.unfold({d}, {r}, 1)"""
ELEMENTWISE = """{x} + {y}; {x} * {b}; {b} - {x}; {x} * 0.37; {x} + 2; -{x}; {x} ** 2; {x}.tanh()
    {x}.sigmoid(); {x}.relu(); F.gelu({x}); {x}.clamp(-0.513, 0.771); {x} > 0.0137; {x}.to(FLOAT)
    torch.where({b} > 0.0137, {x}, {b}); {x}.masked_fill({b} > 0.0137, 3); ({x} * 1.371).long()
    {x} / ({b} * {b} + 1).to(FLOAT); torch.add({x}, {b}, alpha=2); torch.zeros_like({x})
    {x}.new_full({shape}, 2); torch.arange({last}, device={x}.device) + {x}; {x}.tril({at})"""
REDUCTIONS = """{x}.sum({dims}, {flag}); {x}.mean({dims}, {flag}); {x}.amax({dims}, {flag})
    {x}.sum(); {x}.softmax({d}); {x}.log_softmax({d}); {x}.var({dims}, correction=0); {x}.any({d})
    {x}.cumsum({d}); {x} - {x}.mean({dims}, True); {x}.logsumexp({d})
    F.layer_norm({x}, {shape}[-2:], eps=0.1); F.layer_norm({x}, [{last}], W[{last}], W[{last}], 0.1)
    F.rms_norm({x}, [{last}], W[{last}], 0.1); F.group_norm({x}, {groups}, eps=0.1)
    F.batch_norm({x}, None, None, W[{c}], W[{c}], True, eps=0.1)
    F.batch_norm({x}, B[{c}], B[{c}].abs(), W[{c}], None, False, eps=0.1)
    F.batch_norm({x}, B[{c}], B[{c}], None, None, True, eps=0.1)"""
REARRANGEMENTS = """torch.cat([{x}, {y}], {d}); torch.cat([{x}, {x}[{part}] * 2, {x}], {d})
    torch.stack([{x}, {b}.expand({shape})], {d}); F.pad({x}, {borders}, value=1); {x}.flip({dims})
    {x}.roll(1, {d}); {x}.repeat({repeats}); {x}.repeat_interleave(2, {d})
    {x}.index_select({d}, torch.tensor([{at}, 0, {at}], device={x}.device))
    {x}.gather({d}, ({b}.expand({shape}) > 0.0137).long() * {at}); {x}.sort({d})[0].detach()"""
PRODUCTS = """{x} @ {y}; {x} @ {x}.mT * 0.3; {x}.mT @ {b}; F.linear({x}, W[{k}, {last}], W[{k}])
    F.conv{spatial}d({x}, W[{k}*{groups}, {c}//{groups}, {taps}], None, {step}, {pad}, 1, {groups})
    F.conv_transpose{spatial}d({x}, W[{c}, {k}, {taps}], None, {step}, {pad}, 0, {groups})
    F.avg_pool2d({x}, {r}, {step}, {pad}, {flag}); F.max_pool2d({x}, {r}, {step}, {pad}).detach()
    F.scaled_dot_product_attention({x}, {b}.expand({shape}), {x}, is_causal={flag})
    F.interpolate({x}, scale_factor=2); F.adaptive_avg_pool2d({x}, 1)"""
MUTATIONS = """{x}.add_({b}.clone()); {x}.mul_(2); {x}[{part}].zero_(); {x}.copy_({b}.clone())
    {x}[{part}].mul_(-1); {x}.relu_(); {x}.select({d}, {at}).fill_(1); {x}.copy_({x}.flip({dims}))
    {x}.sub_({x}.mean({dims}, True)); {x}.copy_({x}.mT.clone())"""
KINDS = {VIEWS: 10, ELEMENTWISE: 8, REDUCTIONS: 5, REARRANGEMENTS: 4, PRODUCTS: 5, MUTATIONS: 3}


@dataclass(frozen=True)
class Program:
    dtype: torch.dtype
    inputs: dict
    lines: tuple = ()
    outputs: tuple = ()

    def __str__(self):
        body = [*self.lines, f"return [{', '.join(self.outputs)}]"]
        return "\n    ".join([f"def program({', '.join(self.inputs)}):", *body])

    def run(self, wrap=lambda function: function):
        """The outputs, then the inputs as they are left, then the inputs' gradients."""
        names = {"torch": torch, "F": torch.nn.functional, "FLOAT": self.dtype}
        exec(str(self), names)
        inputs = [_twin(each) for each in self.inputs.values()]
        outputs = wrap(names["program"])(*inputs)
        ends, starts = ([t for t in each if t.requires_grad] for each in (outputs, inputs))
        if not ends:
            return outputs + inputs
        seeds = [_values(random.Random(0), end.shape, end.dtype) for end in ends]
        return [
            *outputs,
            *inputs,
            *torch.autograd.grad(ends, starts, seeds, materialize_grads=True),
        ]


def _twin(tensor):
    layout = (tensor.storage_offset(), tensor.shape, tensor.stride())
    twin = tensor.new_empty(0).set_(tensor.untyped_storage().clone(), *layout)
    return twin.requires_grad_(tensor.requires_grad)


def _values(rng, shape, dtype):
    generator = torch.Generator().manual_seed(rng.getrandbits(30))
    values = torch.randn(shape, generator=generator, dtype=torch.float64)
    return (values if dtype.is_floating_point else (values * 2).long()).to(DEVICE, dtype)


def _input(rng, shape, dtype):
    """Dense in some order of its axes, or with gaps."""
    axes = range(len(shape))
    order = rng.choice([axes, rng.sample(axes, len(axes))])
    start, step = rng.choice([(0, 1)] * 6 + [(1, 1), (0, 2)])
    whole = _values(rng, [start + shape[axis] * step for axis in order], dtype)
    return whole[(slice(start, None, step),) * len(shape)].permute([*map(order.index, axes)])


def _divisor(rng, number):
    return rng.choice([each for each in range(1, number + 1) if number % each == 0])


def _factors(rng, number):
    found = []
    for _ in range(rng.randint(0, 3)):
        found.append(_divisor(rng, number // math.prod(found)))
    return [*found, number // math.prod(found)]


def _statement(rng, values):
    """An expression, mostly of the newest values, which may well be invalid."""
    names = list(values)
    x, y = (names[-1 - min(int(rng.expovariate(0.5)), len(names) - 1)] for _ in "xy")
    shape = list(values[x].shape)
    sizes = shape or [1]
    axes, channels, window = range(len(sizes)), (*shape, 1, 1)[1], rng.randint(1, 3)
    d, e = rng.choices(axes, k=2)
    at = rng.randrange(sizes[d])

    def fits(name):
        pairs = zip(reversed(values[name].shape), reversed(shape), strict=False)
        return values[name].ndim <= len(shape) and all(own in (1, full) for own, full in pairs)

    fields = {"x": x, "y": y, "b": rng.choice([*filter(fits, names)]), "shape": shape}
    fields |= {"d": d, "e": e, "at": at, "last": sizes[-1], "flag": rng.random() < 0.5}
    fields |= {"c": channels, "groups": _divisor(rng, channels), "k": rng.randint(1, 4)}
    fields |= {"r": window, "step": rng.randint(1, 2), "pad": rng.randint(0, window // 2)}
    fields |= {
        "spatial": len(shape) - 2,
        "taps": f"{window}, " * (len(shape) - 2),
        "order": rng.sample(axes, len(axes)),
        "dims": rng.sample(axes, rng.randint(1, len(axes))),
        "part": ":, " * d + f"{at}:{rng.randint(at + 1, sizes[d])}:{rng.choice([1, 1, 2, 3])}",
        "factors": _factors(rng, math.prod(shape)),
        "pieces": _factors(rng, sizes[d]),
        "larger": [rng.randint(1, 3) if size == 1 else size for size in [1, *shape]],
        "borders": [rng.randint(-1, 2) for _ in range(2 * rng.randint(1, 2))],
        "repeats": [rng.randint(1, 2) for _ in shape],
    }
    (kind,) = rng.choices([*KINDS], [*KINDS.values()])
    return rng.choice(re.split(r"[;\n] *", kind)).format(**fields)


def _extended(rng, program, values, has_gradients):
    """The program with one more line, and all its values. Raises if eager PyTorch does."""
    inputs, name = dict(program.inputs), f"v{len(program.lines)}"

    def new_input(match):
        weight = _values(rng, eval(match[2]), program.dtype)
        inputs[f"w{len(inputs)}"] = weight.requires_grad_(has_gradients and match[1] == "W")
        return next(reversed(inputs))

    line = re.sub(r"\b([WB])(\[.*?\])", new_input, f"{name} = {_statement(rng, values)}")
    longer = Program(program.dtype, inputs, (*program.lines, line), (*values, name))
    values = dict(zip(longer.outputs, longer.run(), strict=False))
    new = values[name]
    assert 0 < new.numel() < 20_000 and new.ndim < 7 and new.double().abs().max() < 1000
    assert new.dtype == program.dtype or not new.is_floating_point()
    return longer, values


def grow(seed, dtype=torch.float64):
    rng = random.Random(seed)
    has_gradients, length = rng.random() < 0.45, rng.randint(3, 12)
    shape = rng.choices([1, 2, 3, 4, 4, 5, 6, 8, 17], k=rng.choice([1, 2, 3, 3, 4, 4, 4, 5]))
    while math.prod(shape) > 3000:
        shape[shape.index(max(shape))] //= 2
    values = {}
    for name in rng.choice(["", "c", "bc"]):
        smaller = [size if rng.random() < 0.7 else 1 for size in shape][rng.choice([0, 0, 1, 5]) :]
        kind = rng.choice([dtype] * 4 + [torch.int64, torch.int32, torch.int8, torch.bool])
        values[name] = _input(rng, smaller, kind)
    values["a"] = _input(rng, shape, dtype)
    for value in values.values():
        value.requires_grad_(has_gradients and value.is_floating_point() and rng.random() < 0.8)
    program = Program(dtype, values)
    for _ in range(150):
        if len(program.lines) < length:
            with contextlib.suppress(Exception):
                program, values = _extended(rng, program, values, has_gradients)
    read = re.findall(r"v\d+", " ".join(line.partition("=")[2] for line in program.lines))
    kept = [name for name in values if name[0] == "v" and (name not in read or rng.random() < 0.15)]
    return replace(program, outputs=tuple(kept))
