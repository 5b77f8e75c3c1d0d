// The filters of lists and dicts.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace propane::text::jinja {
namespace {

using Is = Value::Kind;
using Items = Value::Items;

Value generator(Items items) { return Value::list(std::move(items), Value::Form::kGenerator); }

Items split(const Value& text, const char* separator) {
  return call_method("split", text, {{Value::string(separator)}}).items();
}

// Follows a path such as "function.name" or "content.0". A path of None gives the item itself.
Value follow(Value item, const Value& path, const Value& otherwise = Value::none()) {
  Budget::spend(1);
  if (path.is(Is::kNone)) return item;
  for (const Value& step : path.is(Is::kString) ? split(path, ".") : Items{path}) {
    const bool is_index = step.is(Is::kString) && call_method("isdigit", step, {}).is_true();
    item = subscript_of(item, is_index ? call_filter("int", step, {}) : step);
    if (item.is(Is::kUndefined) && !otherwise.is(Is::kNone)) item = otherwise;
  }
  return item;
}

// Returns what Jinja compares items by. It ignores case unless it is told not to.
Value key_of(const Value& item, const Value& path, bool minds_case) {
  if (path.is(Is::kString) && path.text().find(',') != std::string::npos) {
    Items keys = split(path, ",");
    for (Value& key : keys) key = key_of(item, key, minds_case);
    return Value::list(std::move(keys));
  }
  const Value key = follow(item, path);
  return key.is(Is::kString) && !minds_case ? call_method("lower", key, {}) : key;
}

Items sorted(const Items& items, const Value& path, bool minds_case, bool descends) {
  std::vector<std::pair<Value, Value>> keyed;
  keyed.reserve(items.size());
  for (const Value& item : items) keyed.emplace_back(key_of(item, path, minds_case), item);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return !a.first.equals(b.first) && (descends ? b : a).first.is_less((descends ? a : b).first);
  });
  Items result;
  result.reserve(items.size());
  for (auto& each : keyed) result.push_back(std::move(each.second));
  return result;
}

Value sort(const Value& subject, const Given& given) {
  return Value::list(sorted(subject.items(), given.get(2), given.flag(1), given.flag(0)));
}

Value sort_dict(const Value& subject, const Given& given) {
  const Value by = Value::integer(given.has(1) && given[1].text() == "value" ? 1 : 0);
  return Value::list(sorted(subject.pairs(), by, given.flag(0), given.flag(2)));
}

Value extreme(const Value& subject, const Given& given) {
  const Items items = sorted(subject.items(), given.get(1), given.flag(0), given.name == "max");
  return items.empty() ? Value() : items[0];
}

Value unique(const Value& subject, const Given& given) {
  Items keys, kept;
  for (const Value& item : subject.items()) {
    Value key = key_of(item, given.get(1), given.flag(0));
    if (std::ranges::any_of(keys, [&](const Value& seen) { return seen.equals(key); })) continue;
    keys.push_back(std::move(key));
    kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value length(const Value& subject, const Given& /*given*/) {
  return Value::integer(subject.length());
}

Value to_list(const Value& subject, const Given& /*given*/) { return Value::list(subject.items()); }

Value first_or_last(const Value& subject, const Given& given) {
  const Items items = subject.items(given.name == "first" ? 1 : SIZE_MAX);
  return items.empty() ? Value() : items.back();
}

Value pairs(const Value& subject, const Given& /*given*/) {
  return generator(subject.is(Is::kUndefined) ? Items() : subject.pairs());
}

Value reverse(const Value& subject, const Given& /*given*/) {
  Items items = subject.items();
  std::ranges::reverse(items);
  if (subject.is(Is::kString)) return join(items, "");
  return subject.is(Value::Form::kGenerator) ? Value::list(items) : generator(items);
}

Value join_items(const Value& subject, const Given& given) {
  Items items = subject.items();
  for (Value& item : items) item = follow(item, given.get(1));
  return join(items, given.get(0, Value()).print());
}

Value sum(const Value& subject, const Given& given) {
  Value total = given.get(1, Value::integer(0));
  for (const Value& item : subject.items()) {
    total = apply_operator("+", total, follow(item, given.get(0)));
  }
  return total;
}

// Returns the arguments for the filter or test that the argument at `index` names.
Arguments after(const Given& given, size_t index) {
  const Items& all = given.all.positional;
  return {{all.begin() + std::min(index + 1, all.size()), all.end()}, given.all.named};
}

Value map(const Value& subject, const Given& given) {
  const Arguments rest = after(given, 0);
  const Given by_path("map", given.has(0) ? "*" : "attribute default", given.all);
  if (given.has(0) && given[0].text() == "map") throw Error("propane cannot map `map`");
  Items items = subject.is_true() ? subject.items() : Items();
  for (Value& item : items) {
    item = given.has(0) ? call_filter(given[0].text(), item, rest)
                        : follow(item, by_path[0], by_path.get(1));
  }
  Budget::spend(items.size());
  return generator(std::move(items));
}

Value select(const Value& subject, const Given& given) {
  const size_t test = given.name.ends_with("attr") ? 1 : 0;
  const Arguments rest = after(given, test);
  Items kept;
  for (const Value& item : subject.is_true() ? subject.items() : Items()) {
    const Value tested = follow(item, test == 1 ? given[0] : Value::none());
    const bool passes =
        given.has(test) ? call_test(given[test].text(), tested, rest) : tested.is_true();
    if (passes == given.name.starts_with("select")) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value batch(const Value& subject, const Given& given) {
  const Items items = subject.items();
  const int64_t size = given[0].whole();
  if (size < 1) throw Error("`batch` needs a size of 1 or more");
  check_size(sizeof(Value), size);
  Items batches;
  for (int64_t at = 0; at < std::ssize(items); at += size) {
    Items each(items.begin() + at, items.begin() + std::min<int64_t>(at + size, std::ssize(items)));
    if (given.has(1)) each.resize(size, given[1]);
    batches.push_back(Value::list(std::move(each)));
  }
  return generator(std::move(batches));
}

constexpr auto kSequenceFilters = std::to_array<Builtin>({
    {"length count", "", length},
    {"list", "", to_list},
    {"first last", "", first_or_last},
    {"items", "", pairs},
    {"reverse", "", reverse},
    {"join", "d attribute", join_items},
    {"sum", "attribute start", sum},
    {"sort", "reverse case_sensitive attribute", sort},
    {"dictsort", "case_sensitive by reverse", sort_dict},
    {"min max", "case_sensitive attribute", extreme},
    {"unique", "case_sensitive attribute", unique},
    {"map", "*", map},
    {"select reject selectattr rejectattr", "*", select},
    {"batch", "linecount fill_with", batch},
});

}  // namespace

std::span<const Builtin> sequence_filters() { return kSequenceFilters; }

}  // namespace propane::text::jinja
