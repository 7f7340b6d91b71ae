"""LibTorch keeps no binary interface between releases, so the binding loads only beside the torch it was built with."""

from ._build import TORCH_VERSION

try:
    import torch
except ModuleNotFoundError as error:
    raise ImportError(f"apex_hooks needs torch {TORCH_VERSION}, which it was built against: {error}") from error

if str(torch.__version__) != TORCH_VERSION:
    raise ImportError(
        f"apex_hooks was built against torch {TORCH_VERSION}, but torch {torch.__version__} is installed. Build it "
        "again: pip install --force-reinstall --no-deps --no-cache-dir <the source that you installed it from>"
    )
