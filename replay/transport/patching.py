"""Replaces attributes of other libraries, now or when they are imported, without importing any."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..errors import ReplayError

# An owner, the name of its function, and a function that is called in its place with the original as first argument.
Patch = tuple[Any, str, Callable[..., Any]]
Patches = Callable[[ModuleType], Iterable[Patch]]


def cannot_redirect(library: str, lacks: str) -> ReplayError:
    version = getattr(sys.modules.get(library), "__version__", "")
    return ReplayError(
        f"messages-replay cannot keep the requests of {f'{library} {version}'.strip()} from the real API, since "
        f"{lacks}; upgrade messages-replay, or use an earlier release of {library}"
    )


@contextmanager
def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Apply one patch. A class that lacks the method raises when it is used, so that no request slips past."""
    if isinstance(owner, type) and not hasattr(owner, name):
        error = partial(cannot_redirect, owner.__module__.partition(".")[0], f"`{owner.__name__}` has no `{name}`")

        def refuse(*_: Any) -> None:
            raise error()

        name, wrapper = "__getattribute__", refuse
    original, is_inherited = getattr(owner, name), name not in vars(owner)

    @wraps(original)
    def replacement(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, replacement)
    try:
        yield
    finally:
        # Someone who has patched over this one still calls it, and puts it back.
        if vars(owner).get(name) is replacement:
            delattr(owner, name) if is_inherited else setattr(owner, name, original)


def definer_of(name: str, subclass: Any) -> Any:
    """The base class that brings in a method, so that one patch covers all the classes which share it."""
    return next((each for each in reversed(getattr(subclass, "__mro__", ())) if name in vars(each)), subclass)


class _ThenLoader(Loader):
    def __init__(self, loader: Loader, then: Callable[[ModuleType], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)


class _ImportWatcher:
    def __init__(self, names: Iterable[str], then: Callable[[ModuleType], None]) -> None:
        self._names, self._then = set(names), then

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        later = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _ThenLoader(spec.loader, self._then)
        return spec


@contextmanager
def patched(modules: Mapping[str, Patches]) -> Iterator[None]:
    """Apply each module's patches: at once if it is imported, and otherwise when it is."""
    with ExitStack() as stack:

        def patch(module: ModuleType) -> None:
            try:
                for owner, name, wrapper in modules[module.__name__](module):
                    # A fixture of a wide scope may have put a mock in a class's place.
                    if isinstance(owner, type | ModuleType):
                        stack.enter_context(wrapped(owner, name, wrapper))
            except (AttributeError, ImportError) as error:
                raise cannot_redirect(module.__name__.partition(".")[0], str(error)) from None

        # A library may go by another's name too, as httpx2 can for httpx.
        for module in {sys.modules.get(name) for name in modules}:
            if module is not None and getattr(module, "__name__", None) in modules:
                patch(module)
        sys.meta_path.insert(0, watcher := _ImportWatcher(modules, patch))
        stack.callback(sys.meta_path.remove, watcher)
        yield
