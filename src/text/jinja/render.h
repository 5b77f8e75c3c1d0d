// Runs a template as transformers' sandboxed Jinja does. What is not implemented is refused, and
// never approximated.
#pragma once

#include <string>
#include <vector>

#include "text/jinja/parser.h"

namespace propane::text::jinja {

// Bytes of a text.
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

struct Rendering {
  std::string text;
  // {% generation %} blocks wrote these spans. There are none if one's output was changed later.
  std::vector<Span> generations;
  // Holds what each iteration of a loop wrote, with the dict that it was for: the loop's item, or
  // the first dict that the iteration found with that item as the index.
  std::vector<std::pair<Value, Span>> iterations;
};

inline constexpr int64_t kDefaultSteps = 20'000'000;

// Throws Error, starting with "line N: ". Time, depth and memory are bounded.
Rendering render(const Node& root, const Value::Fields& variables, int64_t steps = kDefaultSteps);

}  // namespace propane::text::jinja
