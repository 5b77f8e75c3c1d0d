// MIL programs written in a shorthand, so that a test shows only what it is about.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "mil/parser.h"

namespace propane::target {

// T[1, 2] is an fp16 tensor's type, V[1, 2] an int32 vector, and (@64) a blob at that offset.
inline std::string expand(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    size_t length = 1;
    if (text.starts_with("T[") || text.starts_with("V[")) {
      length = text.find(']') + 1;
      const std::string_view list = text.substr(1, length - 1);
      out += text[0] == 'T'
                 ? fmt::format("tensor<fp16, {}>", list)
                 : fmt::format("tensor<int32, [{}]>({})", std::ranges::count(list, ',') + 1, list);
    } else if (text.starts_with("(@")) {
      length = text.find(')');
      out += fmt::format(
          R"((BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64({})))",
          text.substr(2, length - 2));
    } else {
      out += text[0];
    }
    text.remove_prefix(length);
  }
  return out;
}

// The inputs are on line 1, and the body starts on line 2.
inline mil::Program program(std::string_view inputs, std::string_view body,
                            std::string_view outputs = "y") {
  return mil::parse(expand(fmt::format(
      "program(1.3) {{ func main<ios18>({}) {{\n{}\n}} -> ({}); }}", inputs, body, outputs)));
}

}  // namespace propane::target
