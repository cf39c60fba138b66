"""Which line of the user's code a node comes from. A node's own trace has only the calls of forward()."""

import inspect
import linecache
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch.fx.traceback import annotate

_LIBRARIES = f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/", "<string>"


class NotingLines(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            if not frame.f_code.co_filename.startswith(_LIBRARIES):
                with annotate({"file": frame.f_code.co_filename, "line": line}):
                    return function(*args, **(kwargs or {}))
        return function(*args, **(kwargs or {}))


def users_line(node: torch.fx.Node) -> str:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    text = f"\n  in the module {inside!r}" if paths and (inside := paths[-1].partition(".")[2]) else ""
    if "line" in (note := node.meta.get("custom", {})):
        text += f"\n  {note['file']}:{note['line']}: {linecache.getline(note['file'], note['line']).strip()}"
    return text
