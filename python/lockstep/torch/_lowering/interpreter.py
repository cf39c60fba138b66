"""Goes through the nodes of an exported program, and applies each op's rule."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import InputKind
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from .elementwise import as_gelu
from .graph import BATCH, RULES, Graph, Layer, Unsupported, Value, whole
from .lines import users_line
from .program import Program
from .totals import Total, arithmetic, as_mean


class Input(NamedTuple):
    name: str
    columns: Sequence[str] | None  # One for each element of a sample. With none, it is a column of lists.
    is_label: bool = False


def _input(graph: Graph, given: Input, shape: Sequence[int]) -> Value:
    size = math.prod(shape) // BATCH
    if given.is_label:
        return whole(graph.add("label", [], [size]), shape)
    if given.columns is not None:
        return whole(graph.add("numbers", [], [size], columns=list(given.columns)), shape)
    # On text it becomes the tokens, whose shape is another.
    column = graph.add("vector", [], [size], column=given.name)
    return whole(graph.add("reshape", [column], [size], shape=[size]), shape)


class _Interpreter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values: dict[torch.fx.Node, Any] = {}

    def run(self, module: torch.fx.GraphModule, arguments: Sequence[object]) -> Sequence[Any]:
        nodes = list(module.graph.nodes)
        self.values |= dict(zip(nodes, arguments, strict=False))
        for node in nodes[len(arguments) : -1]:
            self.graph.node = node
            try:
                self.values[node] = self._result_of(node)
            except Unsupported as error:
                raise Unsupported(f"cannot export {node.target}: {error}{users_line(node)}") from None
        results: Sequence[Any] = map_arg(nodes[-1].args[0], self.values.__getitem__)
        return results

    def _result_of(self, node: torch.fx.Node) -> object:
        if node.op == "get_attr":
            return None  # A branch, which the node that takes it is refused for.
        arguments, options = map_arg((node.args, node.kwargs), self.values.__getitem__)
        if node.target is operator.getitem:
            return arguments[0][arguments[1]] if arguments[1] < len(arguments[0]) else None
        name = getattr(node.target, "overloadpacket", node.target).__name__
        leaves = pytree.tree_leaves((arguments, options))
        if any(isinstance(each, Total) for each in leaves):
            return arithmetic(self.graph, name, arguments, options.get("alpha", 1))
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if not is_random and not any(isinstance(each, Value) for each in leaves):
            return node.target(*arguments, **options)
        if name not in RULES or node.target.namespace != "aten":
            raise Unsupported("a job has no such op, but lockstep.torch.Trainer takes any model")
        result = RULES[name](self.graph, *arguments, **options)
        if not isinstance(result, Value) or any(result is each for each in leaves):
            return result
        assert result.shape == tuple(node.meta["val"].shape), node.format_node()
        result.made_by = name, arguments
        return as_gelu(self.graph, name, result)


def _lowered(
    exported: torch.export.ExportedProgram, inputs: Sequence[Input], model: torch.nn.Module, plain: set[str]
) -> Program:
    graph = Graph(plain)
    signature, given = exported.graph_signature, iter(inputs)
    # Tied weights have one name, which is their first.
    names = {each: name for name, each in model.named_parameters()}
    buffers: Mapping[str, torch.Tensor] = dict(model.named_buffers(remove_duplicate=False))
    arguments: list[object] = []
    for spec, graph.node in zip(signature.input_specs, exported.graph.nodes, strict=False):
        name = (spec.target or "").partition(".")[2]
        if spec.kind == InputKind.USER_INPUT:
            arguments.append(_input(graph, next(given), graph.node.meta["val"].shape))
        elif spec.kind == InputKind.PARAMETER:
            parameter = model.get_parameter(name)
            layer = graph.weight(
                names[parameter], parameter, "learnt" if parameter.requires_grad else "frozen"
            )
            arguments.append(whole(layer, parameter.shape))
            arguments[-1].made_by = "parameter", ()  # type: ignore[attr-defined]
        else:
            tensor = buffers[name] if spec.kind == InputKind.BUFFER else exported.constants[spec.target]
            arguments.append(tensor.detach().clone())
            graph.buffer_names[id(arguments[-1])] = name
    *changed, scores, loss = _Interpreter(graph).run(exported.graph_module, arguments)
    for spec, value in zip(signature.output_specs, changed, strict=False):
        if not isinstance(value, Layer) and not spec.target.endswith("num_batches_tracked"):
            raise Unsupported(f"the model changes {spec.target.partition('.')[2] or spec.target} as it runs")
    if (
        scores is None
        and graph.scores is not None
        and graph.scores.shape[0] == BATCH
        and graph.scores.ndim <= 2
    ):
        scores = graph.scores
    if not isinstance(scores, Value):
        raise Unsupported("the model must return its scores, with a row for each sample")
    return Program(graph, scores, None if loss is None else as_mean(graph, loss))


def lower(exported: torch.export.ExportedProgram, inputs: Sequence[Input], model: torch.nn.Module) -> Program:
    """The program has `model` as its one child, and returns the scores and the loss. One may be None."""
    plain: set[str] = set()
    while clashes := (program := _lowered(exported, inputs, model, plain)).clashes():
        plain |= clashes
    return program
