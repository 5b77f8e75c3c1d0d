// A regular expression of a tokenizer.json, run by PCRE2.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace propane::text {

class Pattern {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  // `pattern` is in Oniguruma's syntax, as the tokenizers library reads it. Throws Error, naming
  // `source`, if it is not valid or PCRE2 would read it otherwise.
  Pattern(std::string_view pattern, std::string source);

  // Finds the first match at or after `from`, in valid UTF-8. Throws Error if the search runs away.
  [[nodiscard]] std::optional<Match> find(std::string_view text, size_t from) const;

 private:
  std::shared_ptr<void> code_;
  bool is_compiled_ = false;  // Some systems forbid compiling to machine code.
  std::string source_;
};

}  // namespace propane::text
