// MIL's ops, and the names of their arguments.
#pragma once

#include <string_view>

namespace propane::mil {

// A list of names with one space between them.
struct Words {
  std::string_view text;

  constexpr Words(const char* words = "") : text(words) {}
  [[nodiscard]] bool contains(std::string_view word) const;

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (std::string_view rest = text; !rest.empty();) {
      const size_t space = rest.find(' ');
      visit(rest.substr(0, space));
      rest.remove_prefix(space == std::string_view::npos ? rest.size() : space + 1);
    }
  }
};

// Says how an op's result follows from its arguments, where many ops share the rule.
enum class Family { kUnary, kBinary, kComparison, kReduction, kOther };

// Every opset from ios15 to ios18 needs the required arguments. The optional ones exist in some.
struct Signature {
  Words ops;
  Family family;
  Words required;
  Words optional;
};

// Returns null if MIL has no such op.
const Signature* find_signature(std::string_view op);
Family family_of(std::string_view op);

}  // namespace propane::mil
