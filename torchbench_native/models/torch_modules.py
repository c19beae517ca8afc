"""Private modules of torch, by name. Unlike torch_private.py, this needs no torch to import."""

# What torch.export.load and .module() import on their first call, for a second or more.
EXPORT_IMPORTS = (
    "torch.export.pt2_archive._package",
    "torch._export.serde.serialize",
    "torch.export._unlift",
    "torch._dynamo",
)
COMPILE_IMPORTS = ("torch._dynamo", "torch._inductor.compile_fx")
