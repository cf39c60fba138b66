"""Turns a module and its loss into a program, which a job of kind "torch" trains."""

import contextlib
import inspect
import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from .. import _native
from ._layers import weights_of
from ._lowering import BATCH, Input, NotingLines, Program, Unsupported, lower

LABEL_NAMES = ("label", "labels", "target", "targets", "y")
WIDEST_VECTOR = 16_384

Loss = Callable[[Any, torch.Tensor], torch.Tensor]


def _scores_and_loss(output: object) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"], output.get("loss")
    tensors = [each for each in pytree.tree_leaves(output) if isinstance(each, torch.Tensor)]
    return next((each for each in tensors if each.ndim), None), next(
        (each for each in tensors if not each.ndim), None
    )


class _Step(torch.nn.Module):
    """Takes the tensors in order, and gives the scores and the loss."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., tuple[object, object]]) -> None:
        super().__init__()
        self.model, self._call = model, call

    def forward(self, *tensors: torch.Tensor) -> tuple[object, object]:
        return self._call(*tensors)


def _by_name(
    model: torch.nn.Module, example: object
) -> tuple[dict[str, Any], Callable[[dict[str, Any]], object]]:
    """The example's leaves, and how to call the model with others. A tensor in a dict goes by its key."""
    signature = inspect.signature(model.forward)
    if isinstance(example, Mapping) and (
        all(name in signature.parameters for name in example)
        or any(each.kind == each.VAR_KEYWORD for each in signature.parameters.values())
    ):
        bound = signature.bind(**example)
    else:
        example = dict(example) if isinstance(example, Mapping) else example
        bound = signature.bind(*example) if isinstance(example, tuple | list) else signature.bind(example)
    leaves, structure = pytree.tree_flatten_with_path(dict(bound.arguments))

    def name_of(path: Sequence[Any]) -> str:
        name = ""
        for step in path:
            name = (
                f"{name}_{step.idx}" if hasattr(step, "idx") else str(getattr(step, "key", None) or step.name)
            )
        return name

    named = {name_of(path): leaf for path, leaf in leaves}
    if len(named) < len(leaves):
        raise ValueError("two of the example's inputs have one name")

    def call(values: dict[str, Any]) -> object:
        bound.arguments = pytree.tree_unflatten([values[name] for name in named], structure)
        return model(*bound.args, **bound.kwargs)

    return named, call


def _input(
    name: str, example: torch.Tensor, columns: Mapping[str, Sequence[str] | str], may_be_label: bool
) -> Input:
    if may_be_label and name in LABEL_NAMES and name not in columns:
        return Input(name, None, is_label=True)
    size = example[0].numel()
    given = columns.get(name, [name] if size == 1 else name)
    if isinstance(given, str) and size > WIDEST_VECTOR:
        raise Unsupported(
            f"{name!r} has {size:,} elements for each sample, and the limit is {WIDEST_VECTOR:,}"
        )
    if isinstance(given, str):
        return Input(given, None if size > 1 else [given])
    if len(given) != size:
        raise ValueError(f"{name!r} has {size} elements for each sample, but `columns` names {len(given)}")
    return Input(name, given)


@contextlib.contextmanager
def _trying(model: torch.nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for module, is_training in modes.items():
            module.training = is_training


def _shifts_labels(step: _Step, tokens: torch.Tensor, place: int) -> bool:
    """Transformers' language models take the tokens themselves as labels, and so ignore the first."""
    zeros = torch.zeros_like(tokens)
    with _trying(step):
        labels = zeros, zeros.index_fill(1, torch.tensor(0), 1)
        losses = [step(*((each, tokens) if place else (tokens, each)))[1] for each in labels]
    return losses[0] is not None and torch.equal(*losses)


def _check_text(program: Program, step: _Step, tensors: Sequence[torch.Tensor]) -> None:
    """A model that sees ahead would read its own labels, and seem to learn very well."""
    values = program.scores.shape[-1]
    context = program.text_context()
    for seen in {1, context // 2, context - 1}:
        changed = [torch.cat([each[:, :seen], (each[:, seen:] + 1) % values], 1) for each in tensors]
        with _trying(step):
            before, after = (step(*each)[0] for each in (tensors, changed))
        if not torch.allclose(before[:, :seen], after[:, :seen], rtol=1e-5, atol=1e-6):
            raise Unsupported(
                "the model shows a position the tokens after it, so it would read its own labels"
            )


def _traced(step: _Step, tensors: Sequence[torch.Tensor]) -> torch.export.ExportedProgram:
    with torch.enable_grad(), torch.fx.traceback.preserve_node_meta(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch's, of its own code.
        # With no decompositions, the second pass only takes out the changes in place.
        return torch.export.export(step, tuple(tensors), strict=False).run_decompositions({})


def _write(program: Program, description: dict[str, Any], path: Path) -> None:
    from safetensors.numpy import save_file

    def floats(name: str, tensor: torch.Tensor) -> np.ndarray:
        if not tensor.isfinite().all():
            raise ValueError(f"{name!r} has an infinity or a NaN")
        return np.ascontiguousarray(tensor.float().numpy())

    arrays = {name: floats(name, tensor) for name, tensor in program.weights().items()}
    for table in program.tables():
        arrays[f"{table.name}.ids"] = _native.category_ids(table.hashed_as, range(len(table.rows)))
        arrays[f"{table.name}.rows"] = floats(table.name, table.rows)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.touch()
        mode = (
            draft.stat().st_mode
        )  # As the umask has it. The library's own would keep a cluster's workers out.
        save_file(arrays, draft, {"lockstep.program": json.dumps(description)})
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def export(
    model: torch.nn.Module,
    example_inputs: object,
    path: str | os.PathLike[str],
    *,
    loss: Loss | None = None,
    labels: torch.Tensor | None = None,
    columns: Mapping[str, Sequence[str] | str] | None = None,
) -> None:
    """Writes the model, with its weights, for a job's model.program. docs/reference/pytorch.md has the rules.

    `example_inputs` is a batch of its arguments, as a dict, a tuple or one tensor. The loss is
    `loss(output, labels)`, or the one that the model returns, or else the job's usual one for its task.
    `columns` gives an input a column for each of its elements, or a column of another name.
    """
    if (loss is None) != (labels is None):
        raise TypeError("`loss` comes with `labels`, an example of its second argument")
    if isinstance(loss, torch.nn.Module) and any(each.requires_grad for each in loss.parameters()):
        raise Unsupported("a loss with parameters of its own must be part of the model")
    if weights_of(model) or any(each.device.type != "cpu" for each in model.parameters()):
        raise Unsupported("the model must be on the CPU, with PyTorch's own embeddings")
    named, call = _by_name(model, example_inputs)
    examples = {name: each for name, each in named.items() if isinstance(each, torch.Tensor)}
    if unknown := [name for name in columns or {} if name not in examples]:
        raise ValueError(
            f"`columns` names {unknown[0]!r}, but the inputs are {', '.join(map(repr, examples))}"
        )
    tensors = [*examples.values(), *([] if labels is None else [labels])]
    if not tensors or any(each.ndim == 0 or each.numel() == 0 for each in tensors):
        raise ValueError("the example's inputs are tensors with a row for each sample")
    tensors = [each.detach()[torch.arange(BATCH) % len(each)] for each in tensors]
    inputs = [_input(name, each, columns or {}, labels is None) for name, each in examples.items()]
    inputs += [] if labels is None else [Input("labels", None, is_label=True)]

    def scores_and_loss(*given: torch.Tensor) -> tuple[object, object]:
        with NotingLines():
            output = call(named | dict(zip(examples, given, strict=False)))
            scores, own_loss = _scores_and_loss(output)
            return scores, own_loss if loss is None else loss(output, given[-1])

    step = _Step(model, scores_and_loss)
    has_label_for_each_token = sorted(each.is_label for each in inputs) == [False, True] and all(
        each.shape == tensors[0].shape and each.ndim == 2 and each.dtype == torch.int64 for each in tensors
    )
    if has_label_for_each_token and tensors[0].shape[1] > 1:
        at = inputs[0].is_label
        if _shifts_labels(step, tensors[at], at):
            inputs, tensors = [inputs[at]], [tensors[at]]
            step = _Step(model, lambda tokens: scores_and_loss(tokens, tokens))
    program = lower(_traced(step, tensors), inputs, model)
    description = program.description()
    if description["context"]:
        _check_text(program, step, tensors)
    _write(program, description, Path(path))
