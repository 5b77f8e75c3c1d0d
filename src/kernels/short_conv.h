// A causal depthwise convolution of a few taps, along the tokens of each channel.
#pragma once

#include "kernels/convert.h"

namespace propane::kernels {

// y[t] = the sum over k of w[k] * x[t - (taps - 1 - k)], within each run of `seq` rows. w is fp32
// [taps, channels]. `history` is fp32 [taps - 1, channels] and holds the inputs before row 0, or
// has null data for zeros. No result may take an input's place.
void short_conv(const Matrix& x, const Matrix& w, int64_t seq, const Matrix& history,
                const Matrix& y);
void short_conv_grad(const Matrix& x, const Matrix& w, int64_t seq, const Matrix& dy,
                     const Matrix& dx, const Matrix& dw, Write dw_write);

}  // namespace propane::kernels
