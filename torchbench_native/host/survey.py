"""Collects the facts about torch and the extension that `doctor` shows. It runs in a worker."""


def survey(build: bool) -> dict[str, str]:
    from torchbench_native._native import loader

    built = loader.find()  # called first, because it gives a clear error if torch is missing
    import torch

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    facts = {"torch": str(torch.__version__), "accelerator": str(accelerator or "none")}
    if built or build:
        from torchbench_native._native import core

        counts = core.EventCounter("instructions").read() is not None
        facts["extension"] = str(core.__file__)
        facts["clock"] = f"monotonic, {core.clock_granularity_ns()} ns per reading"
        facts["counters"] = "instructions and cycles" if counts else "not offered by the kernel"
    return facts
