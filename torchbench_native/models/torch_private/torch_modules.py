"""The names of private torch modules, for code that must not import torch."""

# The modules that torch.export.load and .module() import on first use, taking a second or more.
EXPORT_IMPORTS = (
    "torch.export.pt2_archive._package",
    "torch._export.serde.serialize",
    "torch.export._unlift",
    "torch._dynamo",
)
COMPILE_IMPORTS = ("torch._dynamo", "torch._inductor.compile_fx")

# Imports for the code that `formats` prints. These loaders have no public names, or lose them in
# torch 2.16.
IMPORT_PACKAGE_LOADER = "from torch._inductor import aoti_load_package"
IMPORT_LITE_LOADER = "from torch.jit.mobile import _load_for_lite_interpreter as load"
IMPORT_SCRIPT_LOADER = "from torch.jit._serialization import load"
COMPILER = "torch._dynamo"
IMPORT_OF_INDUCTOR_CONFIG = "from torch._inductor import config as inductor_config"
