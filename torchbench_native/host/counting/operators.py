"""Classifies operators for counting: free by convention, composite, or unknown."""

import functools
import re
from dataclasses import dataclass

from torchbench_native.models.torch_private import dispatch_internals

# Besides these, whatever torch marks as elementwise, a reduction or a view is free.
_FREE = {
    "making tensors": r"(new_)?(empty|zeros?|ones|full|eye|rand[n]?|randint)(_like|_strided)?"
    r"|empty_permuted|arange|linspace|logspace|scalar_tensor|randperm|fill|fill_diagonal|lift.*"
    r"|(log_)?normal|uniform|bernoulli|exponential|poisson|cauchy|geometric"
    r"|random|multinomial|tri[lu]_indices|.*_window"
    r"|efficientzerotensor|empty_affine_quantized|affine_grid_generator",
    "moving values": r"copy|clone|to|to_copy|to_dense|to_mkldnn|contiguous|cat|stack|repeat.*|roll"
    r"|flip|rot90|tri[lu]|diag|diag_embed|block_diag|.*pad(\dd|_nd)?|im2col|col2im|resize(_as)?|set"
    r"|(pixel|channel)_(un)?shuffle|unsafe_(view|split.*|index.*)|.*_copy|.*_scatter|reshape_alias"
    r"|(un)?squeeze|t|transpose|as_strided|detach|slice|select|unfold|diagonal|record_stream"
    r"|nested_.*|to_padded_tensor|pack_padded_sequence|pad_packed_sequence|pin_memory",
    "looking up": r"embedding.*|index.*|gather|scatter.*|take|put|masked_(select|fill|scatter)"
    r"|one_hot|nonzero.*|sort|topk|unique.*|searchsorted|bucketize|isin|bincount|histc|kthvalue"
    r"|local_scalar_dense|equal|allclose|is_.*|assert_.*|sym_.*|has_.*|where|linalg_check_errors",
    "elementwise": r"(native_|feature_)?(alpha_)?dropout|(leaky_|p|r)?relu6?|prelu_kernel|glu|gelu"
    r"|rrelu_with_noise|[cs]?elu|silu|mish|hard(swish|sigmoid|tanh|shrink)|soft(plus|shrink)"
    r"|threshold|(log_)?sigmoid|tanh|add|sub|mul|div|floor_divide|(add|mul)_(scalar|relu)"
    r"|heaviside|eq|ne|[lg][te]|i?(and|or|xor|[lr]shift)|complex|polar|clamp|foreach_.*|thnn_fused_.*_cell",
    "reductions": r"(nan)?(sum|mean|median)|prod|a?m(ax|in)|aminmax|arg(max|min)|all|any|var|std"
    r"|(var|std)_mean|cum(sum|prod|max|min)|log(cum)?sumexp|(linalg_vector_)?norm|count_nonzero"
    r"|mode|trace|.*softmax(_backward_data)?",
    "normalisation": r".*(batch|layer|group|instance|rms|weight)_norm.*|renorm",
    "pooling and resampling": r".*pool\dd.*|upsample_.*|grid_sampler.*",
    "losses": r".*_loss(2d)?|binary_cross_entropy.*",
    "quantising": r"(de|fake_)?quantize(_per_.*|_affine.*|_codebook)?|int_repr|choose_qparams.*"
    r"|q_(scale|zero_point|per_channel_.*)|make_per_.*|fused_moving_avg_obs.*|choose_scale.*"
    r"|.*_(pre|un)?pack(_fp16)?|convert_weight_to_int4pack.*|dyn_quant_pack_4bit_weight"
    r"|convert_element_type|fake_quant.*|saturate_weight_to_fp16",
}
_FREE_NAME = re.compile("|".join(_FREE.values()))
_TORCH_LIBRARIES = ("aten", "quantized", "quantized_decomposed", "prims", "torchao", "pt2e_quant")
_FREE_ELSEWHERE = re.compile(r"profiler::.*|torchvision::(nms|_?(ps_)?roi_(align|pool).*)")
_READS_VALUES = re.compile(
    r"aten::(item|_local_scalar_dense|is_nonzero|equal|allclose|nonzero|nonzero_numpy|argwhere"
    r"|masked_select|_?unique.*|bincount|_nested_tensor_from_mask|_pack_padded_sequence)"
    r"|torchvision::nms"
)
_OVERLOADS_THAT_READ = (
    ("aten::where", ""),
    ("aten::repeat_interleave", "Tensor"),
    ("aten::repeat_interleave", "self_Tensor"),
)


@dataclass(frozen=True)
class Meaning:
    """What counting needs to know of an operator."""

    free: bool = False
    composite: bool = False  # it only calls other operators
    reads_values: bool = False  # its input values determine a shape, or are returned to Python
    writes: tuple[int, ...] = ()  # the positions of the arguments that it writes to


@functools.cache
def meaning_of(name: str, overload: str) -> Meaning:
    library, _, short = name.partition("::")
    facts = dispatch_internals.operator_facts(library, short, overload)
    plain = re.sub(r"_(backward|forward)$", "", short.strip("_"))
    out_of_place = dispatch_internals.operator_facts(library, short.rstrip("_"), overload)
    trivial = facts.trivial or out_of_place.trivial or bool(_FREE_NAME.fullmatch(plain))
    free = (trivial and library in _TORCH_LIBRARIES) or bool(_FREE_ELSEWHERE.fullmatch(name))
    reads = bool(_READS_VALUES.fullmatch(name)) or (name, overload) in _OVERLOADS_THAT_READ
    # Another library's catch-all kernel looks composite too, and may compute anything.
    return Meaning(free, library == "aten" and facts.composite, reads, facts.writes)
