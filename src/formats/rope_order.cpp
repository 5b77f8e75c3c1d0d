#include "formats/rope_order.h"

#include <algorithm>
#include <vector>

namespace propane::formats {

bool feeds_rope(std::string_view parameter) {
  const std::string_view module = parameter.substr(0, parameter.rfind('.'));
  return module.ends_with(".q_proj") || module.ends_with(".k_proj");
}

void read_interleaved(const graph::Parameter& parameter, int64_t head_dim,
                      const model::ReadRows& read,
                      const std::function<void(std::span<float>)>& use) {
  if (!feeds_rope(parameter.name)) return model::read_in_pieces(parameter, read, use);
  const int64_t width = parameter.shape.rank() == 1 ? 1 : parameter.shape.cols();
  std::vector<float> reordered;
  const auto reorder = [&](std::span<float> heads) {
    reordered.resize(heads.size());
    for (int64_t channel = 0; channel < std::ssize(heads) / width; ++channel) {
      std::copy_n(&heads[channel * width], width,
                  &reordered[interleaved_channel(channel, head_dim) * width]);
    }
    use(reordered);
  };
  model::read_in_pieces(parameter, read, reorder, head_dim);
}

}  // namespace propane::formats
