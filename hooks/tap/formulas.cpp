#include "hooks/tap/formulas.h"

#include "hooks/tap/costs.h"

namespace apex_hooks::tap {
namespace {

using Function = decltype(Formula::cost);

constexpr Formula matmul(const char* op, const char* arguments, Function cost = costs::product) {
  return {op, arguments, cost, Family::product, Tf32Switch::matmul};
}
constexpr Formula matvec(const char* op, const char* arguments, Function cost = costs::product) {
  return {op, arguments, cost, Family::product, Tf32Switch::none};
}
constexpr Formula layer(const char* op, const char* arguments, Function cost) {
  return {op, arguments, cost, Family::layer, Tf32Switch::matmul};
}
constexpr Formula conv(const char* op, const char* arguments = "self weight", Function cost = costs::convolution) {
  return {op, arguments, cost, Family::layer, Tf32Switch::convolution};
}
constexpr Formula rnn(const char* op, const char* arguments, Function cost) {
  return {op, arguments, cost, Family::layer, Tf32Switch::rnn};
}
constexpr Formula attention(const char* op, const char* arguments, Function cost = costs::attention) {
  return {op, arguments, cost, Family::attention, Tf32Switch::none};
}
constexpr Formula backward(Formula formula) {
  formula.is_backward = true;
  return formula;
}

// `-` holds the place of an argument that the operator does not have.
constexpr const char* kConvolution = "input weight transposed";
constexpr const char* kConvolutionBackward = "grad_output weight input output_mask transposed";
constexpr const char* kRnnStack = "input weight weight_stride0 hx bidirectional batch_sizes output_mask";
constexpr const char* kCpuAttention = "query key value attn_mask is_causal";
constexpr const char* kAttention = "query key value attn_bias is_causal";
constexpr const char* kCudnnKernel = "query key value attn_bias is_causal - - cum_seq_q max_q max_k";
constexpr const char* kFlashKernel =
    "query key value - is_causal window_size_left window_size_right cum_seq_q max_q max_k";
constexpr const char* kEfficientKernel =
    "query key value bias custom_mask_type window_size - cu_seqlens_q max_seqlen_q max_seqlen_k";

// Operators that are not here and only call those that are, such as linear, einsum and _trilinear, count as those.
constexpr Formula kFormulas[] = {
    matmul("mm", "self mat2"),
    matmul("bmm", "self mat2"),
    matmul("addmm", "mat1 mat2"),
    matmul("addmm_", "mat1 mat2"),
    matmul("_addmm_activation", "mat1 mat2"),
    matmul("baddbmm", "batch1 batch2"),
    matmul("baddbmm_", "batch1 batch2"),
    matmul("addbmm", "batch1 batch2", costs::summed_products),
    matmul("addbmm_", "batch1 batch2", costs::summed_products),
    matmul("matmul", "self other"),  // of nested tensors
    layer("_foreach_mm", "self mat2", costs::listed_products),
    matvec("mv", "self vec"),
    matvec("addmv", "mat vec"),
    matvec("addmv_", "mat vec"),
    matvec("dot", "self tensor"),
    matvec("vdot", "self other"),
    matvec("addr", "vec1 vec2", costs::outer_product),
    matvec("addr_", "vec1 vec2", costs::outer_product),
    matmul("mkldnn_linear", "self weight"),
    backward(layer("mkldnn_linear_backward", "grad_output weight output_mask", costs::linear_backward)),
    backward(layer("mkldnn_linear_backward_input", "grad_output weight", costs::linear_input_gradient)),
    backward(layer("mkldnn_linear_backward_weights", "grad_output weight", costs::linear_input_gradient)),

    matmul("_scaled_mm", "self mat2"),
    matmul("_scaled_mm_v2", "self mat2"),
    matmul("_int_mm", "self mat2"),
    matmul("_weight_int8pack_mm", "self mat2"),
    matmul("_weight_int4pack_mm", "self mat2"),
    matmul("_weight_int4pack_mm_for_cpu", "self mat2"),
    matmul("_weight_int4pack_mm_with_scales_and_zeros", "self mat2"),
    matmul("_dyn_quant_matmul_4bit", "inp packed_weights"),
    matmul("_mixed_dtypes_linear", "input weight"),
    matmul("_grouped_mm", "self mat2", costs::grouped_product),
    matmul("_scaled_grouped_mm", "self mat2", costs::grouped_product),
    matmul("_scaled_grouped_mm_v2", "self mat2", costs::grouped_product),

    conv("convolution", kConvolution),
    conv("_convolution", kConvolution),
    conv("convolution_overrideable", kConvolution),
    backward(conv("convolution_backward", kConvolutionBackward, costs::convolution_backward)),
    backward(conv("convolution_backward_overrideable", kConvolutionBackward, costs::convolution_backward)),
    conv("cudnn_convolution"),
    conv("cudnn_convolution_relu"),
    conv("cudnn_convolution_add_relu"),
    conv("cudnn_convolution_transpose", "self weight", costs::transposed_convolution),
    conv("miopen_convolution"),
    conv("miopen_convolution_relu"),
    conv("miopen_convolution_add_relu"),
    conv("miopen_depthwise_convolution"),
    conv("miopen_convolution_transpose", "self weight", costs::transposed_convolution),
    conv("mkldnn_convolution"),
    conv("_nnpack_spatial_convolution", "input weight"),
    conv("_conv_depthwise2d"),
    conv("conv_depthwise3d"),
    layer("_slow_conv2d_forward", "self weight", costs::convolution),
    backward(layer("_slow_conv2d_backward", "grad_output weight self output_mask", costs::convolution_backward)),
    layer("slow_conv3d_forward", "self weight", costs::convolution),
    layer("slow_conv_dilated2d", "self weight", costs::convolution),
    layer("slow_conv_dilated3d", "self weight", costs::convolution),
    layer("slow_conv_transpose2d", "self weight", costs::transposed_convolution),
    layer("slow_conv_transpose3d", "self weight", costs::transposed_convolution),
    layer("conv_tbc", "self weight", costs::time_first_convolution),
    backward(layer("conv_tbc_backward", "self weight", costs::time_first_convolution_backward)),

    attention("_scaled_dot_product_flash_attention_for_cpu", kCpuAttention),
    backward(attention("_scaled_dot_product_flash_attention_for_cpu_backward", kCpuAttention)),
    attention("_scaled_dot_product_flash_attention", kAttention, costs::flash_attention),
    backward(attention("_scaled_dot_product_flash_attention_backward", kAttention, costs::flash_attention)),
    attention("_scaled_dot_product_efficient_attention", kAttention),
    backward(attention("_scaled_dot_product_efficient_attention_backward", kAttention)),
    attention("_scaled_dot_product_cudnn_attention", kAttention),
    backward(attention("_scaled_dot_product_cudnn_attention_backward", kAttention)),
    attention("_scaled_dot_product_fused_attention_overrideable", kAttention),
    backward(attention("_scaled_dot_product_fused_attention_overrideable_backward", kAttention)),
    attention("_flash_attention_forward", kFlashKernel, costs::flash_kernel),
    attention("_flash_attention_forward_no_dropout_inplace", kFlashKernel, costs::flash_kernel),
    backward(attention("_flash_attention_backward", kFlashKernel, costs::flash_kernel)),
    attention("_efficient_attention_forward", kEfficientKernel, costs::efficient_kernel),
    backward(attention("_efficient_attention_backward", kEfficientKernel, costs::efficient_kernel)),
    attention("_cudnn_attention_forward", kCudnnKernel),
    backward(attention("_cudnn_attention_backward", kCudnnKernel)),
    layer("_native_multi_head_attention", "query qkv_weight key mask", costs::multi_head_attention),
    layer("_transformer_encoder_layer_fwd", "src qkv_weight src mask ffn_weight_1 ffn_weight_2", costs::encoder_layer),

    rnn("mkldnn_rnn_layer", "input weight0 weight1 hx_", costs::rnn_layer),
    backward(rnn("mkldnn_rnn_layer_backward", "input weight1 weight2 hx_", costs::rnn_layer)),
    rnn("_cudnn_rnn", kRnnStack, costs::rnn_stack),
    backward(rnn("_cudnn_rnn_backward", kRnnStack, costs::rnn_stack)),
    rnn("miopen_rnn", kRnnStack, costs::rnn_stack),
    backward(rnn("miopen_rnn_backward", kRnnStack, costs::rnn_stack)),
};

constexpr const char* kUncounted[] = {
    "_fft_r2c",
    "_fft_c2r",
    "_fft_c2c",
    "_cdist_forward",
    "_cdist_backward",
    "_euclidean_dist",
    "linalg_cholesky_ex",
    "linalg_lu_factor_ex",
    "linalg_lu_solve",
    "_linalg_solve_ex",
    "linalg_solve_triangular",
    "linalg_inv_ex",
    "linalg_qr",
    "_linalg_svd",
    "_linalg_eigh",
    "linalg_eig",
    "linalg_lstsq",
    "linalg_matrix_exp",
    "linalg_polar",
    "_sparse_addmm",
    "_sparse_sparse_matmul",
    "_sparse_mm_reduce_impl",
    "sparse_sampled_addmm",
    "hspmm",
    "_sparse_semi_structured_mm",
    "_sparse_semi_structured_addmm",
    "_sparse_semi_structured_linear",
    "_cslt_sparse_mm",
};

}  // namespace

std::span<const Formula> formulas() { return kFormulas; }
std::span<const char* const> uncounted_operators() { return kUncounted; }

}  // namespace apex_hooks::tap
