// The parts that families write their layers with.
#pragma once

#include <array>

#include "graph/model.h"
#include "model/config.h"
#include "model/lora.h"

namespace propane::model {

using graph::emit;
using graph::Value;
using graph::Values;

// A module of the model that is being written. It has transformers' name, by which files are read.
struct Scope {
  graph::Scope names;
  const Config& config;
  const std::optional<Lora>& lora;

  Scope operator/(std::string_view name) const { return {names / name, config, lora}; }
  // Declares a parameter of the base model, which LoRA freezes.
  [[nodiscard]] Value parameter(graph::Role role, const Shape& shape, bool ends_branch = false,
                                bool has_outliers = false) const;
};

struct LinearOptions {
  bool bias = false, ends_branch = false, has_outliers = false;
};

// Projects x by each named module to so many outputs. The weights are declared in a row, which lets
// the compiler stack them.
Values linears(const Scope& s, Value x, const std::vector<std::pair<std::string, int64_t>>& each,
               LinearOptions options = {});
// Projects x back to the width of the residual stream.
Value project_back(const Scope& s, const std::string& name, Value x, bool bias);
Value add_bias(const Scope& s, Value x, bool ends_branch = false);
Value scale(Value x, double factor);
Value residual(const Scope& s, Value x, Value branch);
Value rms_norm(const Scope& s, Value x, bool ends_branch = false);
Value norm_each_head(const Scope& s, Value x);

std::array<Value, 3> project_qkv(const Scope& s, Value x);
Value rotary_attention(const Config& c, LayerType type, Value q, Value k, Value v);

Value embed_tokens(const Scope& s, Value ids, bool has_outliers);
Value classify(const Scope& s, Value x, bool has_outliers);

}  // namespace propane::model
