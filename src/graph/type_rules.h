// What the ops' type rules share. Sizes from users are checked where they are read, so a mismatch
// here is a bug.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "graph/type.h"

namespace propane::graph {

// Graph::add catches it, and names the op and its inputs.
struct TypeMismatch {
  const char* need;
};

inline void require(bool holds, const char* need) {
  if (!holds) throw TypeMismatch{need};
}

inline bool has_kinds(const Types& in, std::initializer_list<Kind> kinds) {
  return std::ranges::equal(in, kinds, {}, &Type::kind);
}

inline Type activation(int64_t channels) { return {Kind::kActivation, {channels}}; }

// The rule of an op that takes `count` values of one type, a row a token, and gives another.
inline Types same_type(const Types& in, size_t count) {
  require(in.size() == count && in[0].has_row_per_token() &&
              std::ranges::all_of(in, [&](const Type& type) { return type.is_like(in[0]); }),
          "values of one type, with a row for each token");
  return {in[0]};
}

}  // namespace propane::graph
