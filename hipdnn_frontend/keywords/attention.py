"""Attention, with cuDNN's scale and band written out in the graph format's terms."""

from collections.abc import Sequence
from typing import Any, NoReturn

from hipdnn_backend.model import AttentionImplementation, DataType, DiagonalAlignment
from hipdnn_frontend.arguments import also_named, flag, integer, refuse_unsupported
from hipdnn_frontend.attributes.classes import SdpaAttributes, SdpaBackwardAttributes
from hipdnn_frontend.errors import FrontendError
from hipdnn_frontend.keywords.calls import NOT_SET, beside, described, relabel
from hipdnn_frontend.operations import Operations
from hipdnn_frontend.tensors import Tensor

Node = SdpaAttributes | SdpaBackwardAttributes


def _set_scores(node: Node, scale: Tensor | float | None, bias: Tensor | None, alibi: bool) -> None:
    node.set_attn_scale(1.0 if scale is None else scale).set_bias(bias).set_alibi_mask(alibi)


def _set_lengths(node: Node, is_padded: bool, queries: Tensor | None, keys: Tensor | None) -> None:
    # The graph format would apply them all the same.
    if not is_padded and (queries or keys):
        raise FrontendError("seq_len_q and seq_len_kv need use_padding_mask=True")
    node.set_padding_mask(is_padded).set_seq_len_q(queries).set_seq_len_kv(keys)


def _set_band(
    node: Node,
    is_causal: bool,
    is_causal_bottom_right: bool,
    window: int | None,
    alignment: DiagonalAlignment,
    left: int | None,
    right: int | None,
) -> None:
    if flag(is_causal) + flag(is_causal_bottom_right) + (right is not None) > 1:
        raise FrontendError(
            "give at most one of use_causal_mask, use_causal_mask_bottom_right and a right bound"
        )
    if window is not None and left is not None:
        raise FrontendError("give a sliding window or a left bound, not both")
    if is_causal or is_causal_bottom_right:
        alignment = DiagonalAlignment.TOP_LEFT if is_causal else DiagonalAlignment.BOTTOM_RIGHT
        right = 0
    left = left if window is None else window
    if left is not None and integer(left) < 1:
        raise FrontendError(f"the left bound is {left}; it counts the diagonal, so the least is 1")
    if right is not None and integer(right) < 0:
        raise FrontendError(f"the right bound is {right}; it must be at least 0, or None")
    node.set_diagonal_alignment(alignment).set_diagonal_band_right_bound(right)
    # cuDNN counts the key on the diagonal, and the graph format does not.
    node.set_diagonal_band_left_bound(None if left is None else left - 1)


def _set_dropout(node: Node, dropout: Sequence[Any] | None) -> None:
    match node, dropout:
        case _, None:
            pass
        case SdpaAttributes(), (Tensor() as mask, scale):
            node.set_dropout_mask(mask).set_dropout_scale(scale)
        case SdpaBackwardAttributes() as backward, (Tensor() as mask, scale, inverse):
            backward.set_dropout_mask(mask).set_dropout_scale(scale).set_dropout_scale_inv(inverse)
        case _, (probability, seed, offset) if not isinstance(probability, Tensor):
            node.set_dropout(probability, seed, offset)
        case _:
            raise TypeError(
                "dropout is (probability, seed, offset), or (mask, scale) with the inverse scale "
                "added in the backward pass"
            )


def _wants_stats(is_inference: bool | None, generate_stats: bool | None) -> bool:
    if (is_inference is None) == (generate_stats is None):
        raise FrontendError("give exactly one of generate_stats and is_inference")
    return flag(generate_stats) if is_inference is None else not flag(is_inference)


class AttentionCalls(Operations):
    @beside(Operations.sdpa)
    def sdpa(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        is_inference: bool | None = None,
        attn_scale: Tensor | float | None = None,
        bias: Tensor | None = None,
        block_mask: Tensor | None = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window_length: int | None = None,
        diagonal_alignment: DiagonalAlignment = DiagonalAlignment.TOP_LEFT,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        dropout: Sequence[Any] | None = None,
        rng_dump: Tensor | None = None,
        paged_attention_k_table: Tensor | None = None,
        paged_attention_v_table: Tensor | None = None,
        paged_attention_max_seq_len_kv: int | None = None,
        compute_data_type: Any = NOT_SET,
        name: str = "",
        score_mod: None = None,
        generate_stats: bool | None = None,
        implementation: AttentionImplementation = AttentionImplementation.AUTO,
        score_max: Tensor | None = None,
        score_sum_exp: Tensor | None = None,
        sink_token: Tensor | None = None,
        unfuse_fma: bool = False,
    ) -> list[Any]:
        """Returns o, and the stats or None. No scale means 1. A left bound L keeps L keys."""
        refuse_unsupported(score_mod=score_mod)
        node = described(SdpaAttributes, compute_data_type, name)
        node.set_generate_stats(_wants_stats(is_inference, generate_stats))
        _set_scores(node, attn_scale, bias, use_alibi_mask)
        _set_lengths(node, use_padding_mask, seq_len_q, seq_len_kv)
        causal = (use_causal_mask, use_causal_mask_bottom_right)
        bounds = (diagonal_band_left_bound, diagonal_band_right_bound)
        _set_band(node, *causal, sliding_window_length, diagonal_alignment, *bounds)
        _set_dropout(node, dropout)
        node.set_block_mask(block_mask).set_sink_token(sink_token)
        node.set_paged_attention_k_table(paged_attention_k_table)
        node.set_paged_attention_v_table(paged_attention_v_table)
        node.set_paged_attention_max_seq_len_kv(paged_attention_max_seq_len_kv)
        node.set_rng_dump(rng_dump).set_logit_max(score_max).set_score_sum_exp(score_sum_exp)
        node.set_implementation(implementation).set_unfuse_fma(unfuse_fma)
        o, stats = Operations.sdpa(self, q, k, v, node)
        relabel(stats, "Stats")
        return [o, stats and stats.set_data_type(DataType.FLOAT)]

    @also_named("sliding_window_length", "sliding_window")
    @also_named("diagonal_band_left_bound", "left_bound")
    @also_named("diagonal_band_right_bound", "right_bound")
    def sdpa_fp8(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        descale_q: Tensor,
        descale_k: Tensor,
        descale_v: Tensor,
        descale_s: Tensor,
        scale_s: Tensor,
        scale_o: Tensor,
        is_inference: bool | None = None,
        *,
        sliding_window: int | None = None,
        left_bound: int | None = None,
        right_bound: int | None = None,
        fn: None = None,
        **options: Any,
    ) -> list[Any]:
        """Returns o, the stats or None, amax_s and amax_o. Other options are those of `sdpa`."""
        refuse_unsupported(fn=fn)
        scales = SdpaAttributes().set_descale_q(descale_q).set_descale_k(descale_k)
        scales.set_descale_v(descale_v).set_descale_s(descale_s)
        scales.set_scale_s(scale_s).set_scale_o(scale_o)
        outputs = self.sdpa(
            q,
            k,
            v,
            is_inference,
            sliding_window_length=sliding_window,
            diagonal_band_left_bound=left_bound,
            diagonal_band_right_bound=right_bound,
            **options,
        )
        node = self._nodes[-1].attributes
        vars(node).update(vars(scales))
        for port, label in (("amax_s", "Amax_S"), ("amax_o", "Amax_O")):
            outputs.append(self._new_output(node, port).set_data_type(DataType.FLOAT))
            relabel(outputs[-1], label)
        return outputs

    @beside(Operations.sdpa_backward)
    def sdpa_backward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        o: Tensor,
        dO: Tensor,
        stats: Tensor,
        attn_scale: Tensor | float | None = None,
        bias: Tensor | None = None,
        dBias: Tensor | None = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window_length: int | None = None,
        diagonal_alignment: DiagonalAlignment = DiagonalAlignment.TOP_LEFT,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        dropout: Sequence[Any] | None = None,
        rng_dump: None = None,
        use_deterministic_algorithm: bool = False,
        compute_data_type: Any = NOT_SET,
        name: str = "",
        score_mod: None = None,
        score_mod_bprop: None = None,
        sink_token: None = None,
        dSink_token: None = None,
    ) -> list[Tensor]:
        """Returns dq, dk and dv. It is always deterministic, and needs no `max_total_` hints."""
        refuse_unsupported(
            rng_dump=rng_dump,
            score_mod=score_mod,
            score_mod_bprop=score_mod_bprop,
            sink_token=sink_token,
            dSink_token=dSink_token,
        )
        node = described(SdpaBackwardAttributes, compute_data_type, name).set_dbias(dBias)
        _set_scores(node, attn_scale, bias, use_alibi_mask)
        _set_lengths(node, use_padding_mask, seq_len_q, seq_len_kv)
        causal = (use_causal_mask, use_causal_mask_bottom_right)
        bounds = (diagonal_band_left_bound, diagonal_band_right_bound)
        _set_band(node, *causal, sliding_window_length, diagonal_alignment, *bounds)
        _set_dropout(node, dropout)
        gradients = Operations.sdpa_backward(self, q, k, v, o, dO, stats, node)
        for gradient, port in zip(gradients, ("dQ", "dK", "dV"), strict=True):
            relabel(gradient, port)
        return list(gradients)

    def sdpa_fp8_backward(self, *arguments: Any, **named: Any) -> NoReturn:
        raise NotImplementedError("sdpa_fp8_backward has no form in hipDNN's graph format")

    def sdpa_mxfp8(self, *arguments: Any, **named: Any) -> NoReturn:
        raise NotImplementedError("sdpa_mxfp8 has no form in hipDNN's graph format")

    def sdpa_mxfp8_backward(self, *arguments: Any, **named: Any) -> NoReturn:
        raise NotImplementedError("sdpa_mxfp8_backward has no form in hipDNN's graph format")
