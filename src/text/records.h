// The objects of a JSONL file, or of a file that is one JSON array.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace propane::text {

bool is_json_file(const std::filesystem::path& path);

class Records {
 public:
  // Finds where each record lies. Throws Error, with the line.
  explicit Records(const std::filesystem::path& path);

  [[nodiscard]] int64_t size() const { return std::ssize(places_); }
  [[nodiscard]] int64_t line(int64_t index) const { return places_[index].line; }
  // Keeps the order of fields, which templates print. Throws Error, with no file or line.
  [[nodiscard]] jinja::Value parse(int64_t index) const;

 private:
  struct Place {
    size_t begin;
    size_t end;
    int64_t line;
  };

  std::string text_;
  std::vector<Place> places_;
};

}  // namespace propane::text
