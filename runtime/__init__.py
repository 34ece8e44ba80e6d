"""Deformable registration of 3-D brain MRI.

result = Registrar().register("moving.nii.gz", "fixed.nii.gz")
result.save("moving_to_fixed")
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hsganet.runtime.errors import InputError
    from hsganet.runtime.registrar import Registrar
    from hsganet.runtime.registration import Registration
    from hsganet.runtime.transform import Transform

__all__ = ["InputError", "Registrar", "Registration", "Transform"]

# Imported on first use, so that a command's --help doesn't wait for numpy.
_HOMES = {"InputError": "errors", "Registrar": "registrar", "Registration": "registration", "Transform": "transform"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
