"""The meaning of each notice code, for the reference manual."""

MEANINGS = {
    "busy_machine": "Other processes used over 20% of the cores during the measurement.",
    "too_many_threads": "The model uses more threads than the CPU quota has cores.",
    "unsettled": "The latency did not settle during the warm-up.",
    "drift": "The latency drifted during the measurement.",
    "two_modes": "The samples are bimodal, so the median describes only one of two speeds.",
    "near_clock_limit": "Timer overhead is over 1% of each sample.",
    "few_processes": (
        "Too few processes ran for the confidence interval to cover the variation between "
        "processes."
    ),
    "nan_output": (
        "The output has NaN or infinity, which can change the speed. Logits that are masked with "
        "minus infinity do not count."
    ),
    "denormals": "Denormal numbers were found, which can slow the model down.",
    "nan_loss": "The loss of a training step became NaN or infinite.",
    "untrained_weights": "Many trainable weights get no gradient from the loss.",
    "waits_for_data": (
        "Training steps spend a notable share of their time waiting for the data loader."
    ),
    "short_epoch": "The data set is too short for the loader's workers to reach a steady state.",
    "memory_left_out": (
        "No real run measured the memory besides tensors, so that part is an estimate."
    ),
    "extrapolated": (
        "The memory could not be predicted, so it was measured or extrapolated from small real "
        "runs."
    ),
    "not_verified": "No real run could confirm the memory prediction.",
    "prediction_off": "A real run that was predicted to fit ran out of memory.",
    "cached_output": "The model seems to return a cached output, so the time is that of a lookup.",
    "carried_inputs": "The inputs came from the model's file or config.",
    "data_inputs": "The inputs came from `--data`. The message says which examples were used.",
    "autograd_mode": (
        "The model cannot run in inference mode, so its time includes autograd overhead."
    ),
    "checkpoint_key": (
        "The checkpoint has several state dicts. The message says which one was used."
    ),
    "shapes_missed": (
        "Some input shapes were never timed, because `--iter` is lower than the number of shapes."
    ),
    "late_write": "The model began to modify its inputs or buffers only after its first call.",
    "late_device": "The model's use of an accelerator was detected only after its first call.",
    "load_starts_device": (
        "The model loads onto an accelerator, so the first load includes starting that device."
    ),
    "gpu_throttled": "The GPU was throttled by its power or temperature limit.",
    "gpu_shared": "Another process used the GPU during the measurement.",
    "gpu_unwatched": "The GPU could not be monitored for throttling or for other processes.",
    "cpu_fallback": "ONNX Runtime runs some nodes on the CPU instead of on `--provider`.",
    "no_kernels": "The trace has no device kernels, although tensors are on a device.",
    "recompiled": "`torch.compile` compiled again after the first call.",
    "training_graph": "The model was traced or exported in training mode.",
    "missing_keys": (
        "The checkpoint lacks some of the model's weights, which keep their initial values."
    ),
    "unexpected_keys": "The checkpoint has weights that the model does not use.",
    "foreign_objects": (
        "The checkpoint has other Python objects besides weights, which were not loaded."
    ),
    "without_pooling": "A sentence encoder is measured without its pooling.",
    "widened_weights": (
        "The weights run in a wider dtype than they are stored in, as a quantised checkpoint does "
        "on a machine without its kernels."
    ),
    "inferred_class": (
        "The config names no transformers class, so the class was inferred from the weights."
    ),
    "outputs_differ": (
        "The candidates' outputs differ by more than their precision explains, or cannot be "
        "matched."
    ),
    "heavy_tail": (
        "One candidate has occasional slow calls, but too few for a verdict on the total time."
    ),
    "one_instance": (
        "Only one instance of a live model was timed, so a difference under 5% may come from "
        "memory placement."
    ),
    "shared_process": (
        "The candidates share a process, and either have different thread counts or one of them "
        "changed a global setting."
    ),
    "steady_malloc": "Two scripts were compared with malloc's trimming of its heap switched off.",
    "not_training": "A script has an optimiser, but the loop that was timed does not train.",
    "whole_turns": "Two scripts do not fit in memory together, so their processes alternated.",
    "took_longer": "A comparison ran past `--max-time` to get a usable confidence interval.",
    "gate_undecided": (
        "The confidence interval includes the limit of `--fail-if-slower`, or the two times are "
        "not comparable."
    ),
    "unpaired": "The candidates were measured separately, so the confidence intervals are widened.",
    "no_reference": (
        "The reference workload could not correct separate measurements for the machine's speed."
    ),
    "not_compared": "Some benchmarks were left out of the comparison.",
    "partial_result": "A saved measurement in the comparison is incomplete.",
    "same_code": "The two revisions imported identical modules.",
    "shared_build": (
        "Both revisions ran the working tree's compiled extension, although its sources differ."
    ),
    "uncommitted": "The bisection left out uncommitted changes.",
    "other_changes": (
        "The commit that the bisection found does not account for the whole difference."
    ),
    "token_counts_differ": (
        "The generation logs have different token counts, so they are compared per token."
    ),
    "now_fails": (
        "A case that has times in the first saved result failed or was not reached in a later "
        "one. The exit status is 3."
    ),
    "one_input": "`formats` could make no second valid input, so it checked the forms on only one.",
    "flat_interface": "Some forms take and return plain positional tensors, unlike the original.",
    "no_real_data": (
        "Lower-precision forms were checked only on random inputs, so none of them is recommended."
    ),
    "one_class": (
        "The original gives every example the same top class, so top-1 agreement means little."
    ),
    "not_installed": "Some forms were skipped because their packages are not installed.",
    "fewer_threads": (
        "The default thread count was too many for the free cores, so a lower one was used."
    ),
    "slow_batches": (
        "In `capacity`, a full batch takes longer than the same requests served one by one."
    ),
    "resumed": "Some of a suite's cases or a bisection's comparisons come from an earlier run.",
    "mixed_conditions": (
        "A suite's cases were measured with different CPUs, torch releases or default thread "
        "counts."
    ),
    "shared_cores": "Ranks or replicas share physical cores.",
    "straggler": "One replica is clearly slower than the others.",
    "lazy_load": (
        "The file is memory-mapped, so the weights are read on first use and not during the load."
    ),
    "load_imports": "The first load includes importing many modules.",
    "not_io": "Most of the load time is spent on something other than reading the file.",
    "leak": "Memory grows with each load.",
    "allocator_state": "Page faults vary between loads or processes, because of malloc's state.",
    "not_evicted": "Part of the file stayed in the page cache, so the start was not cold.",
    "eviction_unverified": "The kernel did not report whether the file left the page cache.",
    "nothing_evicted": "No weight file was detected, so nothing was evicted from the page cache.",
    "no_forward": "The model could not be called, so the cold start ends after the load.",
    "exit_hangs": (
        "A cold-start process did not exit in time, so its `exit` time is only the time limit."
    ),
    "own_files": (
        "The code that builds the model reads its own weight files, which each cold start evicts "
        "too."
    ),
    "uncounted": "The counts omit operators that have no formula, or work done outside torch.",
    "data_dependent": (
        "The model's work depends on its input values, so the counts hold only for these inputs."
    ),
    "other_threads": "Some modules ran on other threads, where nothing is recorded.",
    "no_module_paths": "Module paths are not available, so the rows are operators.",
    "profile_overhead": "Profiling slowed the model by over 10%.",
    "single_call": "A `Profiler` saw only one call, so its times include warm-up effects.",
    "calls_differ": "The calls that a `Profiler` saw may have differed, so arithmetic is left out.",
    "whole_block": (
        "Submodules were called directly, so a `Profiler` gives totals for the whole block."
    ),
    "recorder_full": "A `Profiler` reached its limit of 4 million timings.",
    "no_checkpoint": "An mmengine config was traced with random weights.",
    "ignored_flag": "A flag or key was accepted but has no effect.",
    "damaged_lines": "Some records in a log are damaged, and were left out.",
    "cut_off_log": "A compressed log is truncated or damaged, so only its first part was read.",
    "cut_off_trace": "A trace is truncated, so only its first part was read.",
    "damaged_events": "Some events in a trace are not valid JSON, and were left out.",
    "trace_lacks": "Other options of torch.profiler would have answered more.",
    "skipped_files": "Some Chrome traces in a folder hold no events of torch's.",
    "compiled_layers": "The rows of a compiled model are its generated kernels, by module.",
    "no_samples": "A log has no samples, only the mean in its last line.",
    "mixed_units": "A log has rows for one key in more than one unit.",
    "mislabelled_unit": (
        "A log labels milliseconds as microseconds, as old versions of speed_benchmark_torch did."
    ),
    "conflicting_rows": "A log has conflicting summaries, run counts or info strings for one key.",
}
