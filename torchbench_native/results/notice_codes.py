"""What each notice says, by its code. Those that belong together share a key."""

MEANINGS = {
    "busy_machine": "other work used over 20% of the cores",
    "too_many_threads": "torch has more threads than the CPU quota has cores",
    "unsettled drift two_modes": "the time never settled, moved during the run, or has two levels",
    "near_clock_limit": "the clock's own cost is over 1% of a sample",
    "few_processes": "the interval does not cover how processes differ",
    "nan_output denormals": (
        "values that may change the speed; logits masked with minus infinity do not count"
    ),
    "nan_loss": "a training step's loss turned NaN or infinite",
    "untrained_weights": "many trainable weights get no gradient from the loss",
    "waits_for_data short_epoch": (
        "a step waits for its loader; the data is too short for a steady state"
    ),
    "memory_left_out extrapolated": (
        "no real run measured what the process holds besides tensors; a prediction comes from "
        "small real batches"
    ),
    "not_verified prediction_off": "no real run could confirm a prediction; one ran out of memory",
    "cached_output": (
        "the model seems to return a remembered answer, so the time is that of a lookup"
    ),
    "carried_inputs data_inputs": (
        "the inputs came from the model's file or config; which examples of `--data` were used"
    ),
    "autograd_mode": "the model cannot run in inference mode",
    "checkpoint_key": "which of a checkpoint's state dicts was used",
    "shapes_missed": "`--iter` is lower than the number of shapes",
    "late_write": "the model began to write to its inputs or buffers only after its first call",
    "late_device load_starts_device": (
        "an accelerator that was not named: it was seen only after the first call, or a load "
        "started it"
    ),
    "gpu_throttled gpu_shared gpu_unwatched": (
        "the GPU was slowed by power or heat; had another process on it; could not be watched for"
        " either"
    ),
    "cpu_fallback": "ONNX Runtime runs some nodes on the CPU, and not on `--provider`",
    "no_kernels": "a trace has none, though a device holds tensors",
    "recompiled": "`torch.compile` compiled again after the first call",
    "training_graph": "the model was traced or exported in train mode",
    "missing_keys unexpected_keys foreign_objects": "a checkpoint was not used whole",
    "widened_weights": (
        "a checkpoint runs in a wider type than it is stored in, as a quantised one does on a "
        "machine without its kernels"
    ),
    "inferred_class": "a config names no class of transformers, so its weights chose one",
    "outputs_differ": (
        "candidates' outputs differ by more than their precision explains, or cannot be matched"
    ),
    "heavy_tail": "one candidate has occasional slow calls, too few to judge the total time by",
    "one_instance": "a verdict of under 5% on live models may come from memory layout",
    "shared_process": (
        "building one candidate changed a global switch for all, or live candidates have "
        "different thread counts"
    ),
    "gate_undecided": "the interval straddles `--fail-if-slower`",
    "unpaired no_reference not_compared partial_result": "limits of comparing saved measurements",
    "same_code shared_build": (
        "two revisions imported the same modules; or both ran the working tree's compiled extension"
    ),
    "uncommitted other_changes": (
        "a bisection left uncommitted changes out; the commit that it found is not the whole "
        "difference"
    ),
    "token_counts_differ": "generation logs are compared by the time for each token",
    "now_fails": (
        "a case that the first saved result timed has failed, or was not reached, in a later one;"
        " the exit status is 3"
    ),
    "one_input flat_interface": "limits of the forms that `formats` built",
    "no_real_data one_class not_installed": (
        "a lower precision was checked on random inputs alone, or on examples that all have one "
        "top class; a runtime was not tried"
    ),
    "fewer_threads": "the original was faster with fewer threads, so `formats` used that count",
    "slow_batches": "in `capacity`, a full batch takes longer than its requests would one by one",
    "resumed mixed_conditions": (
        "a suite's cases or a bisection's comparisons come from an earlier run; cases come from "
        "different CPUs, torch releases or default thread counts"
    ),
    "shared_cores straggler": "ranks or replicas share physical cores; one replica is slower",
    "lazy_load": "the weights are read on first use, not by the load",
    "load_imports": "the first load includes importing many modules",
    "not_io": "most of a load is not reading",
    "leak allocator_state": "memory grows with each load; page faults vary between loads",
    "not_evicted eviction_unverified nothing_evicted no_forward exit_hangs": (
        "limits of a cold start"
    ),
    "own_files": "a factory reads these weight files, so a cold start evicts them",
    "uncounted data_dependent other_threads": (
        "a count leaves work out or cannot see it, or holds for these inputs only"
    ),
    "no_module_paths": "the rows are operators",
    "profile_overhead": "profiling slowed the model by over 10%",
    "single_call calls_differ whole_block recorder_full": (
        "limits of the calls that a `Profiler` saw"
    ),
    "no_checkpoint": "a config was traced with random weights",
    "ignored_flag": "a flag was accepted and has no effect",
    "damaged_lines cut_off_log no_samples": "a log is not whole",
    "mixed_units mislabelled_unit conflicting_rows": "a log's rows disagree",
}
