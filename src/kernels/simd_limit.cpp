#include "kernels/simd_limit.h"

#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

#include "base/error.h"

namespace propane::kernels {
namespace {

std::string_view limit() {
  const char* value = std::getenv("PROPANE_SIMD");
  return value != nullptr ? value : "";
}

}  // namespace

void apply_simd_limit() {
  if (limit().empty()) return;
  if (limit() != "avx2")
    throw Error("PROPANE_SIMD: {} is unknown; set it to avx2, or unset it", limit());
  hwy::DisableTargets(HWY_AVX2 - 1);  // The lower bits are the newer x86 targets.
}

}  // namespace propane::kernels
