// A causal depthwise convolution of a few taps, along the tokens of each channel.
#pragma once

#include "kernels/convert.h"

namespace propane::kernels {

// y[t] = the sum over k of w[k] * x[t - (taps - 1 - k)], back to position 0. w is fp32 [taps,
// channels]. `history` is fp32 [taps - 1, channels], and holds the inputs before row 0; it is read
// only if that row's position is not 0. No result may take an input's place.
void short_conv(const Matrix& x, const Matrix& w, const int32_t* positions, const Matrix& history,
                const Matrix& y);
void short_conv_grad(const Matrix& x, const Matrix& w, const int32_t* positions, const Matrix& dy,
                     const Matrix& dx, const Matrix& dw, Write dw_write);

}  // namespace propane::kernels
