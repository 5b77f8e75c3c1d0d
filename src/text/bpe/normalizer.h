// Rewrites text before it is split.
#pragma once

#include <span>

#include "text/bpe/spec.h"
#include "text/bpe/traced_text.h"

namespace propane::text {

// With `is_rest`, the text continues an earlier one, which has had the prefixes.
TracedText normalize(std::span<const Normalizer> steps, TracedView text, bool is_rest);

}  // namespace propane::text
