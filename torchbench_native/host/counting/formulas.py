"""Formulas for the multiply-adds of each operator, and the activations that it produces.

The formulas in torch.utils.flop_counter apply to operators after decomposition, and do not count
activations. These apply to the operator that the model called, so a forward pass has the same count
on any device.

Masked attention scores are counted, but padding that a nested tensor skips is not. The backward
pass of a fused attention or RNN kernel counts as twice its forward pass. Sparse products are not
counted. Only the outermost operator with a formula is counted, so x @ y is aten::matmul.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from torchbench_native.errors import UsageError
from torchbench_native.models import trees
from torchbench_native.models.torch_private import jit_internals


class Work(NamedTuple):
    """The arithmetic of one call of an operator."""

    macs: int
    activations: int


Values = Sequence[Any]
# A formula returns None if it cannot handle the arguments. The operator is then uncounted.
Formula = Callable[[Values, Values], Work | None]
_FORMULAS: dict[str, Formula] = {}
_REGISTERED: dict[str, Formula] = {}


def formula_for(operator: str) -> Formula | None:
    plain = operator.rstrip("_")  # an in-place variant uses the same formula
    return _REGISTERED.get(operator) or _REGISTERED.get(plain) or _FORMULAS.get(plain)


def register_formula(operator: object, macs: Callable[[Values, Values], int]) -> None:
    """Counts an operator, such as "mylib::conv", as `macs(arguments, outputs)` multiply-adds.

    The elements of the operator's first output count as activations. A count of 0 declares the
    operator free, with no activations.
    """
    words = re.split(r"::|\.", str(operator).removeprefix("torch.ops."))
    if not 2 <= len(words) <= 3 or not all(map(str.isidentifier, words)) or not callable(macs):
        advice = 'Write register_formula("mylib::name", lambda arguments, outputs: ...).'
        raise UsageError(f"{operator!r} and {macs!r} are not an operator and a function.", advice)
    name = "::".join(words[:2])
    if words[0] == "torch" or (words[0] == "aten" and not hasattr(torch.ops.aten, words[1])):
        raise UsageError(
            f"{operator} is not an operator.", "Use a name from `count --by operator`."
        )

    def formula(arguments: Values, outputs: Values) -> Work:
        try:
            count = macs(arguments, outputs)
            if count < 0 or count != int(count):
                raise ValueError(f"{count} is not a non-negative whole number")
        except Exception as error:
            cause = f"The formula for {name} failed: {type(error).__name__}: {error}."
            advice = (
                "A formula must take (arguments, outputs) and return a whole number of "
                "multiply-adds."
            )
            raise UsageError(cause, advice) from error
        produced = sum(tensor.numel() for tensor in trees.tensors(outputs)[:1])
        return Work(int(count), produced if count else 0)

    _REGISTERED[name] = formula


def _counts(**names_by_library: str) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        for library, names in names_by_library.items():
            _FORMULAS.update({f"{library}::{name}": formula for name in names.split()})
        return formula

    return register


def values_per_element(tensor: torch.Tensor) -> int:
    return 2 if tensor.dtype == torch.float4_e2m1fn_x2 else 1


def _total(parts: Sequence[Work]) -> Work:
    return Work(sum(part.macs for part in parts), sum(part.activations for part in parts))


@_counts(
    aten="mm bmm mv dot vdot matmul linear mkldnn_linear _int_mm _scaled_mm _scaled_mm_v2 "
    "_weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu _dyn_quant_matmul_4bit "
    "fbgemm_linear_int8_weight fbgemm_linear_int8_weight_fp32_activation "
    "fbgemm_linear_fp16_weight fbgemm_linear_fp16_weight_fp32_activation",
    quantized="linear linear_relu linear_leaky_relu linear_tanh linear_dynamic linear_relu_dynamic "
    "linear_dynamic_fp16 linear_relu_dynamic_fp16 linear_dynamic_fp16_unpacked_weight matmul",
    onednn="qlinear_pointwise",
    mkldnn="_linear_pointwise",
    mkl="_mkl_linear",
    prepacked="linear_clamp_run",
)
def _product(arguments: Values, outputs: Values) -> Work | None:
    """Counts a matrix product: each output is a sum along the first operand's last dimension."""
    if any("sparse" in str(tensor.layout) for tensor in trees.tensors(arguments[:2])):
        return None
    first, output = arguments[0], outputs[0]
    pairs = [(first, output)]
    if first.is_nested and output.is_nested:
        pairs = list(zip(first.unbind(), output.unbind(), strict=True))
    packed = values_per_element(first)
    return _total([Work(out.numel() * left.size(-1) * packed, out.numel()) for left, out in pairs])


@_counts(aten="addmm addmv baddbmm _addmm_activation")
def _added_product(arguments: Values, outputs: Values) -> Work | None:
    return _product(arguments[1:], outputs)


@_counts(aten="addbmm")
def _summed_products(arguments: Values, outputs: Values) -> Work:
    return Work(arguments[1].numel() * outputs[0].size(-1), outputs[0].numel())


@_counts(aten="_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2")
def _grouped_product(arguments: Values, outputs: Values) -> Work | None:
    """Counts a grouped matrix product.

    The offsets divide one dimension among the groups. Elements past the last offset are skipped.
    """
    left, right = arguments[:2]
    if left.dim() == right.dim() == 3:
        return _product(arguments, outputs)
    rows, terms, columns = left.size(-2), left.size(-1), right.size(-1)
    sizes, shared_out = [rows, terms, columns], {(2, 3): 0, (2, 2): 1, (3, 2): 2}
    offsets = next(each for each in trees.tensors(arguments[2:]) if each.dtype == torch.int32)
    if not offsets.is_meta:
        sizes[shared_out[left.dim(), right.dim()]] = int(offsets[-1]) if len(offsets) else 0
    groups = len(offsets) if left.dim() == right.dim() else 1
    return Work(math.prod(sizes) * values_per_element(left), groups * sizes[0] * sizes[2])


@_counts(aten="_fft_c2c _fft_r2c _fft_c2r")
def _fourier_transform(arguments: Values, outputs: Values) -> Work:
    """Counts an FFT as FFTW does: 5 N log2 N operations for N complex values, half if real."""
    source, dimensions = arguments[:2]
    signal = source if outputs[0].is_complex() else outputs[0]
    length = math.prod(signal.size(each) for each in dimensions)
    flops = (5 if signal.is_complex() else 2.5) * signal.numel() * math.log2(max(length, 1))
    return Work(round(flops / 2), outputs[0].numel())


@_counts(aten="linalg_vecdot")
def _dot_products(arguments: Values, outputs: Values) -> Work:
    terms = math.prod(torch.broadcast_shapes(arguments[0].shape, arguments[1].shape))
    return Work(terms, outputs[0].numel())


def einsum_without_products(arguments: Values, outputs: Values) -> Work:
    """Counts an einsum that called no matrix product.

    torch multiplies elementwise instead when the summed dimensions have length 1.
    """
    inputs, arrow, result = arguments[0].partition("->")
    operands = inputs.split(",")
    shared = {c for c in inputs if c.isalpha() and sum(c in each for each in operands) > 1}
    count = outputs[0].numel() if shared - set(result if arrow else "") else 0
    return Work(count, count)


@_counts(aten="bilinear")
def _bilinear(arguments: Values, outputs: Values) -> Work:
    _, first, second = arguments[2].shape
    return Work(outputs[0].numel() * (first + 1) * second, outputs[0].numel())


def _convolved(
    source: torch.Tensor, weight: torch.Tensor, output: torch.Tensor, transposed: bool = False
) -> Work:
    """Counts a convolution.

    Each output value uses one slice of the weight. In a transposed convolution, each input does.
    """
    each = math.prod(weight.shape[1:])
    return Work((source if transposed else output).numel() * each, output.numel())


@_counts(aten="convolution _convolution convolution_overrideable")
def _convolution(arguments: Values, outputs: Values) -> Work:
    return _convolved(arguments[0], arguments[1], outputs[0], transposed=arguments[6])


@_counts(
    aten="conv1d conv2d conv3d "
    "mkldnn_convolution cudnn_convolution cudnn_convolution_relu cudnn_convolution_add_relu "
    "miopen_convolution miopen_convolution_relu miopen_convolution_add_relu _slow_conv2d_forward "
    "slow_conv3d_forward slow_conv_dilated2d slow_conv_dilated3d _conv_depthwise2d",
    torchvision="deform_conv2d",  # its sampling counts as free, like all resampling
)
def _direct_convolution(arguments: Values, outputs: Values) -> Work:
    return _convolved(arguments[0], arguments[1], outputs[0])


@_counts(aten="conv_tbc")
def _time_major_convolution(arguments: Values, outputs: Values) -> Work:
    return Work(outputs[0].numel() * math.prod(arguments[1].shape[:2]), outputs[0].numel())


@_counts(
    quantized="conv1d conv2d conv3d conv1d_relu conv2d_relu conv3d_relu conv2d_add conv2d_add_relu "
    "conv1d_dynamic conv2d_dynamic conv3d_dynamic conv_transpose1d conv_transpose2d "
    "conv_transpose3d conv_transpose1d_dynamic conv_transpose2d_dynamic conv_transpose3d_dynamic"
)
def _quantised_convolution(arguments: Values, outputs: Values) -> Work:
    packed: Any = next(each for each in arguments if isinstance(each, torch.ScriptObject))
    return _convolved(arguments[0], packed.weight(), outputs[0], packed.transpose())


@_counts(aten="convolution_backward")
def _convolution_backward(arguments: Values, _outputs: Values) -> Work:
    gradient, source, weight = arguments[:3]
    forward = _convolved(source, weight, gradient, transposed=arguments[7])
    wanted = [each for each, asked in zip((source, weight), arguments[10], strict=False) if asked]
    return Work(forward.macs * len(wanted), sum(each.numel() for each in wanted))


@_counts(torchvision="_deform_conv2d_backward")
def _deformable_backward(arguments: Values, _outputs: Values) -> Work:
    gradient, source, weight = arguments[:3]
    return Work(2 * _convolved(source, weight, gradient).macs, source.numel() + weight.numel())


def _sequences(*tensors: torch.Tensor) -> list[tuple[torch.Tensor, ...]]:
    """Splits nested tensors into their sequences, whose lengths differ."""
    if not tensors[0].is_nested:
        return [tensors]
    return list(zip(*(each.unbind() for each in tensors), strict=True))


_ATTENTION_KERNELS = (
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_fused_attention_overrideable",
)


@_counts(aten=" ".join(("scaled_dot_product_attention", *_ATTENTION_KERNELS)))
def _attention(arguments: Values, outputs: Values) -> Work:
    """Counts fused attention. Masked scores are included, as they are in unfused attention."""
    parts = []
    for key, output in _sequences(arguments[1], outputs[0]):
        scores = math.prod(output.shape[:-1]) * key.size(-2)
        parts.append(Work(scores * (key.size(-1) + output.size(-1)), scores + output.numel()))
    return _total(parts)


@_counts(aten=" ".join(f"{name}_backward" for name in _ATTENTION_KERNELS))
def _attention_backward(arguments: Values, _outputs: Values) -> Work | None:
    """Counts the four products of attention's backward pass, but not recomputed scores."""
    gradient, query, key, value = arguments[:4]
    forward = _attention((query, key), (gradient,))
    if forward is None or query.is_nested:
        return None
    scores = forward.activations - gradient.numel()
    return Work(2 * forward.macs, scores + query.numel() + key.numel() + value.numel())


@_counts(aten="_native_multi_head_attention")
def _multi_head_attention(arguments: Values, _outputs: Values) -> Work:
    width, heads = arguments[3:5]
    parts = []
    for query, key in _sequences(*arguments[:2]):
        projected = 2 * (query.numel() + key.numel())  # q and the output; k and v
        pairs = query.numel() // width * key.size(-2)
        macs = (projected + 2 * pairs) * width
        parts.append(Work(macs, projected + heads * pairs + query.numel()))
    return _total(parts)


@_counts(aten="_transformer_encoder_layer_fwd")
def _encoder_layer(arguments: Values, outputs: Values) -> Work | None:
    source, width, heads = arguments[:3]
    attention = _multi_head_attention((source, source, source, width, heads), outputs)
    tokens, hidden = source.numel() // width, arguments[14].size(0)
    feed_forward = Work(2 * tokens * width * hidden, tokens * (hidden + width))
    return attention and _total([attention, feed_forward])


def _recurred(source: torch.Tensor, parameters: Values) -> Work:
    """Counts an RNN: every step of every sequence is multiplied by each weight matrix once."""
    weights = [each for each in jit_internals.unpacked(parameters) if each.dim() == 2]
    steps = math.prod(source.shape[:-1])
    return _total([Work(steps * each.numel(), steps * each.size(0)) for each in weights])


@_counts(aten="lstm gru rnn_tanh rnn_relu quantized_lstm quantized_gru _cudnn_rnn miopen_rnn")
def _recurrent(arguments: Values, _outputs: Values) -> Work:
    lists = [each for each in arguments if isinstance(each, list) and each]
    return _recurred(arguments[0], [each for each in lists if not isinstance(each[0], int)][-1])


@_counts(
    aten="quantized_lstm_cell quantized_gru_cell quantized_rnn_tanh_cell quantized_rnn_relu_cell",
    quantized="quantized_lstm_cell_dynamic quantized_gru_cell_dynamic "
    "quantized_rnn_tanh_cell_dynamic quantized_rnn_relu_cell_dynamic",
)
def _quantised_cell(arguments: Values, _outputs: Values) -> Work:
    return _recurred(arguments[0], arguments[2:4])


@_counts(aten="mkldnn_rnn_layer")
def _recurrent_layer(arguments: Values, _outputs: Values) -> Work:
    return _recurred(arguments[0], arguments[1:3])


def _recurred_backward(source: torch.Tensor, parameters: Values) -> Work:
    """Counts an RNN's backward pass: an input gradient and a weight gradient for each product."""
    steps = math.prod(source.shape[:-1])
    weights = [each for each in parameters if each.dim() == 2]
    return _total([Work(2 * steps * w.numel(), steps * w.size(1) + w.numel()) for w in weights])


@_counts(aten="mkldnn_rnn_layer_backward")
def _recurrent_layer_backward(arguments: Values, _outputs: Values) -> Work:
    return _recurred_backward(arguments[0], arguments[1:3])


@_counts(aten="_cudnn_rnn_backward miopen_rnn_backward")
def _recurrent_backward(arguments: Values, _outputs: Values) -> Work:
    return _recurred_backward(arguments[0], arguments[1])
