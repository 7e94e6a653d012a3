"""Operations whose meaning a plugin defines."""

from hipdnn_backend.model.operation import (
    Expected,
    JsonLayout,
    Operation,
    given_dims,
    operation,
    reads,
    setting,
    writes,
)
from hipdnn_backend.model.tensor import TensorSpec


@operation(
    "CustomOpAttributes",
    tag=16,
    descriptor="CUSTOM_OP_DESCRIPTOR_EXT",
    operation_type="CUSTOM_OP_EXT",
    attributes="OPERATION_CUSTOM_OP_{}_EXT",
    compute_attribute="CUSTOM_OP_COMP_TYPE_EXT",
    json=JsonLayout(nested_ports=False),
)
class CustomOp(Operation):
    custom_op_id: str = setting("ID")
    inputs: tuple[TensorSpec, ...] = reads(wire="input_tensor_uids", default=())
    outputs: tuple[TensorSpec, ...] = writes(wire="output_tensor_uids", default=())
    data: bytes = setting(default=b"")

    def expected_outputs(self) -> dict[str, Expected]:
        for tensor in self.outputs:
            given_dims("output", tensor)
        return {}
