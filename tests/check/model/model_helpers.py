"""Small models, and in-process runtimes that support bug injection."""

import functools

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import onnx_crosscheck
from mocks.in_process import FunctionProcess
from onnx_crosscheck.check import verdict
from onnx_crosscheck.process import model_files
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.adapter import Failed, Unsupported
from onnx_crosscheck.runtimes.arrays import from_array, to_array
from onnx_crosscheck.runtimes.ort.cpu import Cpu
from support import run_rows


def parse_model(graph, opset=21, **weights):
    """Return the model with the text `graph`, and `weights` as its initializers."""
    imports = f'["": {opset}, "com.microsoft": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {graph}")
    initializers = (numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    model.graph.initializer.extend(initializers)
    return model


def make_weights(*shape, seed=0):
    """Return random float32 weights of `shape` that preserve the variance of a product."""
    values = np.random.default_rng(seed).normal(size=shape) / np.sqrt(shape[0])
    return values.astype(np.float32)


def make_block_model(count=10, width=32):
    """Return a model of `count` ten-node blocks. Nodes are named after outputs, such as `norm3`."""
    lines, weights = [], {}
    for i in range(count):
        lines += [
            f"norm{i} = LayerNormalization(x{i}, scale{i}, bias{i})",
            f"up{i} = MatMul(norm{i}, w{i})",
            f"biased{i} = Add(up{i}, bias{i})",
            f"gelu{i} = Gelu(biased{i})",
            f"down{i} = MatMul(gelu{i}, v{i})",
            f"gate{i} = Sigmoid(down{i})",
            f"gated{i} = Mul(down{i}, gate{i})",
            f"shares{i} = Softmax(gated{i})",
            f"mixed{i} = Add(gated{i}, shares{i})",
            f"x{i + 1} = Add(x{i}, mixed{i})",
        ]
        weights |= {f"w{i}": make_weights(width, width, seed=i), f"v{i}": make_weights(width, width, seed=i + 99)}
        weights |= {f"scale{i}": 1 + make_weights(width, seed=i), f"bias{i}": make_weights(width, seed=i + 99)}
    signature = f"(float[batch, time, {width}] x0) => (float[batch, time, {width}] x{count})"
    model = parse_model(f"g {signature} {{ {' '.join(lines)} }}", **weights)
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def make_attribute_rewrite(op_type, **attributes):
    """Return a node rewrite that sets `attributes` on each node of `op_type`."""

    def rewrite(node):
        if node.op_type == op_type:
            other_attributes = [attribute for attribute in node.attribute if attribute.name not in attributes]
            del node.attribute[:]
            new_attributes = map(helper.make_attribute, attributes, attributes.values(), strict=True)
            node.attribute.extend([*other_attributes, *new_attributes])
        return [node]

    return rewrite


def round_to_bfloat16(node):
    """Rewrite `node`, if it is a MatMul, so that its operands are rounded to bfloat16."""
    casts = []
    for i, name in enumerate(node.input if node.op_type == "MatMul" else ()):
        node.input[i] = rounded = f"{node.output[0]}.{i}"
        casts += [
            helper.make_node("Cast", [name], [f"{rounded}.narrow"], to=TensorProto.BFLOAT16),
            helper.make_node("Cast", [f"{rounded}.narrow"], [rounded], to=TensorProto.FLOAT),
        ]
    return [*casts, node]


def make_scale_rewrite(factor, *op_types):
    """Return a rewrite that scales the first output of `op_types`, or of any node, by `factor`."""

    def rewrite(node):
        if op_types and node.op_type not in op_types:
            return [node]
        name = node.output[0]
        node.output[0] = unscaled = f"{name}.unscaled"
        return [
            node,
            helper.make_node("Constant", [], [f"{name}.float"], value_float=factor),
            helper.make_node("CastLike", [f"{name}.float", unscaled], [f"{name}.factor"]),
            helper.make_node("Mul", [unscaled, f"{name}.factor"], [name]),
        ]

    return rewrite


def make_bug_injector(rewrite, names=None, required_node=None):
    """Return a function that applies `rewrite` to every node of a model, or to those in `names`.

    With `required_node`, it changes only a model that contains that node.
    """

    def inject(model):
        old_nodes = list(model.graph.node)
        if required_node is None or any(node.name == required_node for node in old_nodes):
            new_nodes = [
                n for node in old_nodes for n in (rewrite(node) if not names or node.name in names else [node])
            ]
            del model.graph.node[:]
            model.graph.node.extend(new_nodes)

    return inject


@functools.cache
def _get_adapter(options):
    return Cpu(**dict(options))


def make_process(runtime, inject=None):
    """Return an in-process `runtime` that calls `inject` on each model before running it."""

    def run_job(job):
        if runtime.name != "ort-cpu":
            return JobResult("unsupported", "no comparison runtime")
        job = model_files.embed_external_data(job) if job.path else job
        try:
            if inject:
                inject(model := onnx.load_from_string(job.model))
                job = job._replace(model=model.SerializeToString())
            return JobResult("ok", "", *_get_adapter(tuple(runtime.options.items())).run(job))
        except Unsupported as error:
            return JobResult("unsupported", str(error))
        except Failed as error:
            return JobResult("error", str(error))

    return FunctionProcess(run_job)


CORRECT_RUNTIME = make_process(spec.parse_spec("ort-cpu"))


def map_outputs(job_result, function):
    return job_result._replace(outputs=[from_array(function(to_array(y))) for y in job_result.outputs])


def load_case(model, directory, **options):
    onnx.save(model, directory / "model.onnx")
    (case,) = onnx_crosscheck.load(directory / "model.onnx", **options)
    return case


def check_case(case, runtime="ort-cpu", inject=None):
    """Return the row of `case`. `inject` applies to `runtime`, and not to comparison runtimes."""

    def connect(spec):
        return make_process(spec, inject if spec.text == runtime else None)

    (row,) = onnx_crosscheck.Checker([runtime], connect=connect).check(case)
    return row


def check_with_runtime(case, run, runtime="ort-cpu"):
    """Return the row of `case`, with `run` mapping a job to its result, and no other runtime."""

    def connect(spec):
        if spec.text != runtime:
            return FunctionProcess(lambda _: JobResult("unsupported", "no comparison runtime"))
        return FunctionProcess(run)

    (row,) = onnx_crosscheck.Checker([runtime], connect=connect).check(case)
    return row


def check_recorded_outputs(directory, model, compute, **options):
    """Export the model, record `compute(job)` for each input set, and return the row."""
    onnx.save(model, directory / "model.onnx")
    onnx_crosscheck.convert(directory / "model.onnx", directory / "export", **options)
    (case,) = onnx_crosscheck.load(directory / "export")
    (exported,) = (directory / "export/cases").iterdir()
    for index, (inputs, _) in enumerate(case.input_sets):
        case.inputs = inputs
        data_set = directory / "results" / exported.name / f"test_data_set_{index}"
        data_set.mkdir(parents=True, exist_ok=True)
        (y,) = compute(verdict.make_job(case)).outputs
        onnx.save_tensor(numpy_helper.from_array(to_array(y)), data_set / "output_0.pb")
    (row,) = run_rows(directory / "export", f"outputs:dir={directory / 'results'}")
    return row


def disable_additional_sets(case):
    """Return `case` with additional input sets disabled."""
    case.synthesis = None
    return case
