#include "mil/signatures.h"

#include <unordered_map>

namespace propane::mil {
namespace {

using enum Family;

// These follow coremltools 9.0; tests/peers/test_mil.py compares the two.
constexpr Signature kSignatures[] = {
    {"abs acos asin atan atanh ceil cos cosh erf exp exp2 floor identity logical_not relu relu6 "
     "round sigmoid sign silu sin sinh softplus softsign sqrt square tan tanh",
     kUnary, "x"},
    {"elu leaky_relu prelu threshold thresholded_relu", kUnary, "x alpha"},
    {"clamped_relu clip linear_activation scaled_tanh sigmoid_hard softplus_parametric", kUnary,
     "x alpha beta"},
    {"inverse log rsqrt", kUnary, "x", "epsilon"},
    {"gelu", kUnary, "x", "mode"},
    {"add floor_div logical_and logical_or logical_xor maximum minimum mod mul pow real_div sub",
     kBinary, "x y"},
    {"equal greater greater_equal less less_equal not_equal", kComparison, "x y"},
    {"reduce_l1_norm reduce_l2_norm reduce_log_sum reduce_log_sum_exp reduce_max reduce_mean "
     "reduce_min reduce_prod reduce_sum reduce_sum_square",
     kReduction, "x", "axes keep_dims"},

    // Constants, conversions and state.
    {"const", kOther, "val"},
    {"constexpr_affine_dequantize", kOther, "quantized_data zero_point scale axis"},
    {"constexpr_blockwise_shift_scale", kOther, "data scale", "offset"},
    {"constexpr_cast", kOther, "source_val output_dtype"},
    {"constexpr_lut_to_dense", kOther, "indices lut", "shape vector_axis"},
    {"constexpr_lut_to_sparse", kOther, "indices_mask indices_nonzero_data lut", "vector_axis"},
    {"constexpr_sparse_blockwise_shift_scale", kOther, "data_mask nonzero_data scale", "offset"},
    {"constexpr_sparse_to_dense", kOther, "nonzero_data mask", "shape"},
    {"cast", kOther, "x dtype"},
    {"quantize", kOther, "input scale output_dtype", "zero_point axis"},
    {"dequantize", kOther, "input scale", "zero_point axis"},
    {"fill", kOther, "shape", "value"},
    {"fill_like", kOther, "ref_tensor", "value"},
    {"range_1d", kOther, "start end step"},
    {"random_bernoulli", kOther, "shape", "prob seed"},
    {"random_categorical", kOther, "x", "mode size seed"},
    {"random_normal", kOther, "shape", "mean stddev seed"},
    {"random_uniform", kOther, "shape", "low high seed"},
    {"read_state", kOther, "input"},
    {"write_state", kOther, "input data"},

    // Products, pools and norms.
    {"matmul", kOther, "x y", "transpose_x transpose_y"},
    {"linear", kOther, "x weight", "bias"},
    {"einsum", kOther, "values equation"},
    {"scaled_dot_product_attention", kOther, "query key value", "attn_mask"},
    {"conv", kOther, "x weight", "bias strides pad_type pad dilations groups"},
    {"conv_transpose", kOther, "x weight",
     "bias strides pad_type pad dilations groups output_shape"},
    {"conv_quantized", kOther, "x weight quantization_type quant_scale quant_bias",
     "bias strides pad_type pad dilations groups nbits"},
    {"avg_pool", kOther, "x kernel_sizes pad_type",
     "strides pad ceil_mode exclude_padding_from_average"},
    {"l2_pool max_pool", kOther, "x kernel_sizes pad_type", "strides pad ceil_mode"},
    {"softmax flatten2d", kOther, "x", "axis"},
    {"batch_norm", kOther, "x mean variance", "gamma beta epsilon"},
    {"instance_norm", kOther, "x", "gamma beta epsilon"},
    {"layer_norm", kOther, "x", "axes gamma beta epsilon"},
    {"l2_norm", kOther, "x", "epsilon"},
    {"local_response_norm", kOther, "x size", "alpha beta k"},
    {"gru", kOther, "x initial_h weight_ih weight_hh",
     "bias direction output_sequence activation recurrent_activation reset_after input_bias"},
    {"lstm", kOther, "x initial_h initial_c weight_ih weight_hh",
     "bias direction output_sequence activation recurrent_activation cell_activation clip peephole "
     "weight_ih_back weight_hh_back bias_back peephole_back"},
    {"rnn", kOther, "x initial_h weight_ih weight_hh", "bias direction output_sequence activation"},

    // Layout.
    {"reshape", kOther, "x shape"},
    {"reshape_like", kOther, "x ref_tensors begins ends end_masks"},
    {"transpose", kOther, "x perm"},
    {"expand_dims", kOther, "x axes"},
    {"reverse squeeze", kOther, "x", "axes"},
    {"concat", kOther, "values axis", "interleave"},
    {"stack", kOther, "values axis"},
    {"split", kOther, "x axis", "num_splits split_sizes"},
    {"slice_by_size", kOther, "x begin size"},
    {"slice_by_index", kOther, "x begin end", "stride begin_mask end_mask squeeze_mask"},
    {"slice_update", kOther, "x update begin end", "stride begin_mask end_mask squeeze_mask"},
    {"tile", kOther, "x reps"},
    {"pad", kOther, "x pad", "mode constant_val"},
    {"crop", kOther, "x crop_height crop_width"},
    {"depth_to_space space_to_depth", kOther, "x block_size"},
    {"batch_to_space", kOther, "x block_shape crops"},
    {"space_to_batch", kOther, "x block_shape paddings"},
    {"pixel_shuffle", kOther, "x upscale_factor"},
    {"pixel_unshuffle", kOther, "x downscale_factor"},
    {"reverse_sequence", kOther, "x lengths", "seq_axis batch_axis"},
    {"sliding_windows", kOther, "x axis size", "stride"},

    // Indices and selection.
    {"select", kOther, "cond a b"},
    {"non_zero shape", kOther, "x"},
    {"argsort", kOther, "x", "axis ascending"},
    {"topk", kOther, "x", "k axis ascending sort return_indices output_indices_dtype"},
    {"reduce_argmax reduce_argmin", kOther, "x", "axis keep_dims output_dtype"},
    {"cumsum", kOther, "x", "axis exclusive reverse"},
    {"band_part", kOther, "x", "lower upper"},
    {"one_hot", kOther, "indices one_hot_vector_size", "axis on_value off_value"},
    {"gather", kOther, "x indices", "axis batch_dims validate_indices"},
    {"gather_along_axis", kOther, "x indices", "axis validate_indices"},
    {"gather_nd", kOther, "x indices", "batch_dims validate_indices"},
    {"scatter scatter_along_axis", kOther, "data indices updates", "axis mode validate_indices"},
    {"scatter_nd", kOther, "data indices updates", "mode validate_indices"},
    {"classify", kOther, "probabilities classes"},
    {"non_maximum_suppression", kOther, "boxes scores iou_threshold max_boxes",
     "score_threshold per_class_suppression"},

    // Images.
    {"affine", kOther,
     "x transform_matrix output_height output_width sampling_mode padding_mode padding_value "
     "coordinates_mode align_corners"},
    {"resample", kOther,
     "x coordinates sampling_mode padding_mode padding_value coordinates_mode align_corners"},
    {"crop_resize", kOther, "x",
     "roi boxes box_indices target_height target_width normalized_coordinates spatial_scale "
     "box_coordinate_mode sampling_mode pad_value"},
    {"resize", kOther, "x shape resized_dims", "interpolation_mode sampling_mode"},
    {"resize_bilinear", kOther, "x", "target_size_height target_size_width sampling_mode"},
    {"resize_nearest_neighbor", kOther, "x target_size_height target_size_width"},
    {"upsample_bilinear", kOther, "x",
     "scale_factor_height scale_factor_width align_corners half_pixel_centers"},
    {"upsample_nearest_neighbor", kOther, "x", "scale_factor_height scale_factor_width"},

    // Lists and control flow.
    {"make_list", kOther, "elem_shape", "init_length dynamic_length dtype"},
    {"list_length", kOther, "ls"},
    {"list_read", kOther, "ls index"},
    {"list_write", kOther, "ls index value"},
    {"list_gather", kOther, "ls indices"},
    {"list_scatter", kOther, "ls indices value"},
    {"cond", kOther, "pred"},
    {"while_loop", kOther, "loop_vars"},
};

}  // namespace

bool Words::contains(std::string_view word) const {
  bool found = false;
  for_each([&](std::string_view each) { found = found || each == word; });
  return found;
}

const Signature* find_signature(std::string_view op) {
  static const auto by_op = [] {
    std::unordered_map<std::string_view, const Signature*> map;
    for (const Signature& signature : kSignatures)
      signature.ops.for_each([&](std::string_view name) { map.emplace(name, &signature); });
    return map;
  }();
  const auto found = by_op.find(op);
  return found == by_op.end() ? nullptr : found->second;
}

Family family_of(std::string_view op) {
  const Signature* signature = find_signature(op);
  return signature != nullptr ? signature->family : kOther;
}

}  // namespace propane::mil
