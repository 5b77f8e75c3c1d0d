#include "text/jinja/builtins.h"

#include <algorithm>

#include "base/error.h"

namespace propane::text::jinja {
namespace {

std::string_view take_word(std::string_view& words) {
  const std::string_view word = words.substr(0, words.find(' '));
  words.remove_prefix(std::min(word.size() + 1, words.size()));
  return word;
}

}  // namespace

Given::Given(std::string_view called, std::string_view parameters, const Arguments& arguments)
    : name(called), all(arguments) {
  for (const Value& value : all.positional) values_.push_back(&value);
  if (parameters == "*") return;
  size_t count = 0;
  size_t named = 0;
  for (; !parameters.empty(); ++count) {
    const auto found =
        std::ranges::find(all.named, take_word(parameters), &Value::Fields::value_type::first);
    if (found == all.named.end() || count < all.positional.size()) continue;
    values_.resize(count);
    values_.push_back(&found->second);
    ++named;
  }
  if (all.positional.size() > count || named < all.named.size()) {
    throw Error("`{}` does not take these arguments", name);
  }
}

const Value& Given::operator[](size_t index) const {
  if (index >= values_.size() || values_[index] == nullptr) {
    throw Error("`{}` needs more arguments", name);
  }
  return *values_[index];
}

Value Given::get(size_t index, const Value& otherwise) const {
  return index < values_.size() && values_[index] != nullptr ? *values_[index] : otherwise;
}

Builtins::Builtins(std::initializer_list<std::span<const Builtin>> tables) {
  for (const std::span<const Builtin> table : tables) {
    for (const Builtin& builtin : table) {
      for (std::string_view names = builtin.names; !names.empty();) {
        sorted_.push_back({take_word(names), &builtin});
      }
    }
  }
  std::ranges::sort(sorted_, {}, &Callable::name);
}

const Callable* Builtins::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(sorted_, name, {}, &Callable::name);
  return found != sorted_.end() && found->name == name ? &*found : nullptr;
}

Value join(const Value::Items& items, std::string_view separator) {
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) text += separator;
    text += item.print();
    check_size(text.size());
  }
  Budget::spend(items.size());
  return Value::string(std::move(text));
}

}  // namespace propane::text::jinja
