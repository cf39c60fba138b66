"""Takes from a model what a lane leaves in it, and gives it the sum of all lanes."""

from collections.abc import Hashable

import torch

from ._gradients import Rows, Weight, joined
from ._layers import weights_of
from ._sums import Sum, by_id


def _with_column(values: torch.Tensor, number: float) -> torch.Tensor:
    return torch.nn.functional.pad(values, (0, 1), value=number)


class Buffers:
    """Each lane starts from the step's. One that lanes change becomes their mean, by their shares."""

    def __init__(self, model: torch.nn.Module) -> None:
        # Those that are not saved are caches, such as masks.
        self._places = [
            (module, name)
            for module in model.modules()
            for name, buffer in module._buffers.items()
            if buffer is not None and name not in module._non_persistent_buffers_set
        ]
        self._before = [each.clone() for each in self.all()]

    def all(self) -> list[torch.Tensor]:
        return [module._buffers[name].detach() for module, name in self._places]

    def take(self, share: float) -> dict[Hashable, Rows]:
        changed: dict[Hashable, Rows] = {}
        for number, (now, before) in enumerate(zip(self.all(), self._before, strict=True)):
            if torch.equal(now, before):
                continue
            if now.shape != before.shape:
                raise ValueError(f"a lane changed the shape of the buffer {self._places[number][1]!r}")
            values = _with_column(now.reshape(1, -1).cpu().double() * share, share)
            changed["buffer", number] = Rows(torch.zeros(1, dtype=torch.int64, device="cpu"), values)
            now.copy_(before)
        return changed

    def put(self, total: Sum) -> None:
        for number, buffer in enumerate(self.all()):
            if rows := total.rows.get(("buffer", number)):
                mean = (rows.values[0, :-1] / rows.values[0, -1]).view(buffer.shape)
                buffer.copy_(mean if buffer.is_floating_point() else mean.round())


class Gradients:
    def __init__(self, model: torch.nn.Module) -> None:
        self.tables = weights_of(model)
        self.parameters = [each for each in model.parameters() if not isinstance(each, Weight)]

    def clear(self) -> None:
        for parameter in (*self.parameters, *self.tables):
            parameter.grad = None

    def take(self, dtype: torch.dtype) -> Sum:
        taken = Sum()
        for number, parameter in enumerate(self.parameters):
            gradient, parameter.grad = parameter.grad, None
            if gradient is not None and gradient.is_sparse and gradient.sparse_dim() == 1:
                rows = Rows(gradient._indices()[0].cpu(), gradient._values().to("cpu", dtype))
                taken.rows["sparse", number] = by_id(rows)
            elif gradient is not None:
                taken.dense[number] = gradient.to_dense().to(dtype)
        for number, weight in enumerate(self.tables):
            if parts := weight.gradient.take():
                ids, values = joined(parts, weight.shape[1])
                # The column counts each id, for min_count.
                taken.rows["table", number] = by_id(Rows(ids, _with_column(values, 1)))
        return taken

    def put(self, total: Sum) -> None:
        for number, parameter in enumerate(self.parameters):
            gradient = total.dense.get(number)
            if rows := total.rows.get(("sparse", number)):
                sparse = torch.sparse_coo_tensor(
                    rows.ids[None],
                    rows.values,
                    parameter.shape,
                    device=parameter.device,
                    check_invariants=False,
                )
                gradient = sparse if gradient is None else gradient.add_(sparse)
            parameter.grad = None if gradient is None else gradient.to(parameter.dtype)
        for number, weight in enumerate(self.tables):
            if rows := total.rows.get(("table", number)):
                ids, values = rows.ids, rows.values[:, :-1].contiguous()
                if weight.gradient.table._options["min_count"] > 1:
                    repeats = ids.repeat_interleave(rows.values[:, -1].long() - 1)
                    ids = torch.cat([ids, repeats])
                    values = torch.nn.functional.pad(values, (0, 0, 0, len(repeats)))
                weight.gradient.put(Rows(ids, values))
