"""`import messages_replay`, in a checkout. The source is in `replay/`, which a wheel installs under this name."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replay import *  # noqa: F403
else:
    _spec = spec_from_file_location("messages_replay", Path(__file__).with_name("replay") / "__init__.py")
    sys.modules[_spec.name] = module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[_spec.name])
    if __name__ == "__main__":
        import messages_replay.__main__  # noqa: F401
