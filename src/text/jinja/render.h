// Runs a template. This is the part of Jinja that chat templates use: whatever lies outside it is
// refused, and never approximated.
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
  std::vector<Span> generations;  // What {% generation %} blocks wrote.
  // What each pass of a loop wrote, with the item that it was for, where that was an object.
  std::vector<std::pair<Value, Span>> passes;
};

// Throws Error, starting with "line N: ". Time and memory are bounded.
Rendering render(const Node& root, Value::Fields variables);

}  // namespace propane::text::jinja
