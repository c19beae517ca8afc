"""A worker's script: worker_main.py serve|fresh|supervise DESCRIPTOR FOLDER.

It loads the package from its own location, so any Python that has torch can be a worker. Before the
first time stamp, it imports only modules that an interpreter has already loaded.
"""

import sys
import time


def _import_package() -> None:
    import importlib.util
    import os

    init = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "__init__.py")
    spec = importlib.util.spec_from_file_location("torchbench_native", init)
    assert spec is not None and spec.loader is not None
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def main() -> None:
    stamps = {"started": time.monotonic_ns()}
    role, descriptor, folder = sys.argv[1:]
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # this folder, whose files would shadow modules of the same names
    if role == "fresh":
        try:  # noqa: SIM105
            import torch  # noqa: F401
        except ImportError:
            pass  # reported, with the fix, when the extension is opened
        stamps["torch_imported"] = time.monotonic_ns()
    _import_package()
    if role == "supervise":
        from torchbench_native.processes.scripts.supervisor import supervise

        supervise(int(descriptor), folder)
    from torchbench_native.processes import server

    if role == "fresh":
        server.host_models(int(descriptor), folder, stamps)
    server.serve(int(descriptor), folder)


if __name__ == "__main__":
    main()
