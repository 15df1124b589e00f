"""An affine map as ONNX nodes: alone in a model, or as one step of a skl2onnx pipeline."""

from typing import Any

import numpy as np

from .._data.linear import Linear

_OPSET, _IR_VERSION = 17, 8  # which every maintained runtime reads


def model(linear: Linear, dtypes: tuple[str, str], output: str, flat: bool) -> Any:
    """Return an ``onnx.ModelProto`` from rows ``X`` to ``output``, in these two dtypes."""
    from onnx import helper

    p, k = linear.matrix.shape
    given = helper.make_tensor_value_info("X", _kind(dtypes[0]), ["rows", p])
    result = helper.make_tensor_value_info(output, _kind(dtypes[1]), ["rows", k][: 2 - flat])
    nodes, constants = _graph(linear, "X", output, dtypes[1], flat)
    return helper.make_model(
        helper.make_graph(nodes, output, [given], [result], constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="pcr_backend",
    )


def feeds_a_step(operator: Any) -> bool:
    """Whether a pipeline goes on from this step, so that it would call ``transform`` on it."""
    readers = operator.outputs[0].operators_inputs_
    return any(each.raw_operator is not None or each.type == "SklearnConcat" for each in readers)


def declare_step(operator: Any, width: int) -> None:
    """Tell skl2onnx the shape of a step's output, which has the type of its input."""
    given = operator.inputs[0]
    operator.outputs[0].type = type(given.type)([given.get_first_dimension(), width])


def step_dtype(operator: Any) -> str:
    from skl2onnx.common.data_types import guess_numpy_type

    dtype = np.dtype(guess_numpy_type(operator.inputs[0].type)).name
    if len(operator.inputs) > 1 or dtype not in ("float32", "float64"):
        raise TypeError("This step exports with one input, of float32 or float64.")
    return dtype


def add_step(linear: Linear, operator: Any, container: Any) -> None:
    """Add the map to the graph that skl2onnx is building."""
    from onnx import helper

    names = operator.inputs[0].full_name, operator.outputs[0].full_name
    nodes, constants = _graph(linear, *names, step_dtype(operator), False)
    for each in constants:
        container.add_initializer(each.name, each.data_type, list(each.dims), each)
    for node in nodes:
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        container.add_node(node.op_type, [*node.input], [*node.output], name=node.name, **options)


def _graph(
    linear: Linear, source: str, target: str, dtype: str, flat: bool
) -> tuple[list[Any], list[Any]]:
    """Return the nodes and their constants. A large mean comes off first, to keep the digits."""
    from onnx import helper, numpy_helper

    to_numpy = linear.backend.to_numpy
    steps: list[tuple[str, Any, dict[str, Any]]] = [("Cast", None, {"to": _kind(linear.dtype)})]
    steps += [] if linear.shift is None else [("Sub", to_numpy(linear.shift)[0], {})]
    steps += [("MatMul", to_numpy(linear.matrix), {}), ("Add", to_numpy(linear.bias)[0], {})]
    steps += [("Reshape", np.array([-1]), {})] if flat else []
    steps += [("Cast", None, {"to": _kind(dtype)})]
    nodes, constants = [], []
    for index, (operation, operand, options) in enumerate(steps, 1):
        name = f"{target}_{index}"
        inputs, source = [source], target if index == len(steps) else name
        if operand is not None:
            inputs.append(f"{name}_operand")
            constants.append(numpy_helper.from_array(operand, inputs[-1]))
        nodes.append(helper.make_node(operation, inputs, [source], name, **options))
    return nodes, constants


def _kind(dtype: str) -> int:
    from onnx import helper

    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
