// The methods of Python's strings, lists and dicts.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/utf8.h"

namespace propane::text::jinja {
namespace {

using Is = Value::Kind;

constexpr size_t kNowhere = std::string_view::npos;

Value text_of(std::string_view text) { return Value::string(std::string(text)); }

size_t search(std::string_view text, std::string_view part, bool from_right) {
  const size_t at = from_right ? text.rfind(part) : text.find(part);
  const size_t passed = at == kNowhere ? text.size() : from_right ? text.size() - at : at;
  Budget::spend(passed / 64 * (1 + part.size() / Budget::kBytesPerStep));
  return at;
}

Value strip(const Value& subject, const Given& given) {
  const std::string* characters = given.has(0) ? &given[0].text() : nullptr;
  std::string_view rest = subject.text();
  if (given.name != "rstrip") rest = strip_left(rest, characters);
  if (given.name != "lstrip") rest = strip_right(rest, characters);
  return Value::string(std::string(rest), subject.form());
}

// Returns where the first or last white space character lies.
size_t find_space(std::string_view text, bool from_right) {
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t at = from_right ? text.size() - 1 - i : i;
    if (i % 8 == 0) Budget::spend(1);
    if (!is_continuation(text[at]) && space_bytes(text.substr(at)) > 0) return at;
  }
  return kNowhere;
}

// With no separator, runs of white space part the pieces, and none of those is empty.
Value::Items cut(std::string_view text, const std::string* separator, int64_t cuts,
                 bool from_right) {
  if (separator != nullptr && separator->empty()) throw Error("it splits at an empty string");
  Value::Items pieces;
  while (true) {
    if (separator == nullptr) text = from_right ? strip_right(text) : strip_left(text);
    if (cuts >= 0 && std::ssize(pieces) == cuts) break;
    const size_t at =
        separator != nullptr ? search(text, *separator, from_right) : find_space(text, from_right);
    if (at == kNowhere) break;
    const size_t end =
        at + (separator != nullptr ? separator->size() : space_bytes(text.substr(at)));
    pieces.push_back(text_of(from_right ? text.substr(end) : text.substr(0, at)));
    text = from_right ? text.substr(0, at) : text.substr(end);
  }
  if (separator != nullptr || !text.empty()) pieces.push_back(text_of(text));
  if (from_right) std::ranges::reverse(pieces);
  return pieces;
}

Value split(const Value& subject, const Given& given) {
  return Value::list(cut(subject.text(), given.has(0) ? &given[0].text() : nullptr,
                         given.whole(1, -1), given.name == "rsplit"));
}

Value partition(const Value& subject, const Given& given) {
  const bool from_right = given.name == "rpartition";
  Value::Items pieces = cut(subject.text(), &given[0].text(), 1, from_right);
  if (pieces.size() == 2) {
    pieces.insert(pieces.begin() + 1, given[0]);
  } else {
    pieces.insert(from_right ? pieces.begin() : pieces.end(), 2, text_of(""));
  }
  return Value::list(std::move(pieces), Value::Form::kTuple);
}

Value split_lines(const Value& subject, const Given& given) {
  constexpr std::string_view kLineEnds = "\n\r\v\f\x1C\x1D\x1E\xC2\x85\u2028\u2029";
  const std::string_view text = subject.text();
  Budget::spend(text.size() / 4);
  Value::Items lines;
  size_t begin = 0;
  for (size_t at = 0, size = 0; at < text.size(); at += size) {
    size = character_bytes(text.substr(at));
    if (kLineEnds.find(text.substr(at, size)) == kNowhere) continue;
    if (text.substr(at, 2) == "\r\n") size = 2;
    lines.push_back(text_of(text.substr(begin, at - begin + (given.flag(0) ? size : 0))));
    begin = at + size;
  }
  if (begin < text.size()) lines.push_back(text_of(text.substr(begin)));
  return Value::list(std::move(lines));
}

Value replace(const Value& subject, const Given& given) {
  const int64_t count = given.whole(2, -1);
  if (given[0].is_true()) {
    return join(cut(subject.text(), &given[0].text(), count, false), given[1].text());
  }
  // An empty string is found before and after every character.
  Value::Items pieces = subject.items(count < 0 ? SIZE_MAX : std::max<int64_t>(count - 1, 0));
  const int64_t taken = std::ssize(pieces);
  if (count != 0) pieces.insert(pieces.begin(), text_of(""));
  pieces.push_back(text_of(substring(subject.text(), taken)));
  return join(pieces, given[1].text());
}

// Returns the part of the subject that a method's `start` and `end` choose.
std::string_view chosen(const Value& subject, const Given& given) {
  if (!given.has(1) && !given.has(2)) return subject.text();
  return substring(subject.text(), given.whole(1, 0), given.whole(2, INT64_MAX));
}

Value has_affix(const Value& subject, const Given& given) {
  const std::string_view text = chosen(subject, given);
  const Value::Items affixes = given[0].is(Is::kList) ? given[0].items() : Value::Items{given[0]};
  return Value::boolean(std::ranges::any_of(affixes, [&](const Value& affix) {
    return given.name == "startswith" ? text.starts_with(affix.text())
                                      : text.ends_with(affix.text());
  }));
}

Value remove_affix(const Value& subject, const Given& given) {
  std::string_view text = subject.text();
  const std::string& affix = given[0].text();
  if (given.name == "removeprefix" && text.starts_with(affix)) text.remove_prefix(affix.size());
  if (given.name == "removesuffix" && text.ends_with(affix)) text.remove_suffix(affix.size());
  return text_of(text);
}

Value find_text(const Value& subject, const Given& given) {
  const std::string_view text = chosen(subject, given);
  const size_t at = search(text, given[0].text(), given.name[0] == 'r');
  if (at == kNowhere && given.name.ends_with("index")) throw Error("`index` finds nothing");
  if (at == kNowhere) return Value::integer(-1);
  return Value::integer(count_characters({subject.text().data(), text.data() + at}));
}

Value count_text(const Value& subject, const Given& given) {
  const std::string_view text = chosen(subject, given);
  if (given[0].text().empty()) return Value::integer(count_characters(text) + 1);
  return Value::integer(std::ssize(cut(text, &given[0].text(), -1, false)) - 1);
}

Value recase(const Value& subject, const Given& given) {
  const Case wanted = given.name == "lower"   ? Case::kLower
                      : given.name == "upper" ? Case::kUpper
                      : given.name == "title" ? Case::kTitle
                                              : Case::kCapitalize;
  return Value::string(change_case(subject.text(), wanted), subject.form());
}

Value has_case(const Value& subject, const Given& given) {
  const std::string& text = subject.text();
  const bool is_lower = change_case(text, Case::kLower) == text;
  const bool is_upper = change_case(text, Case::kUpper) == text;
  return Value::boolean(is_lower != is_upper && is_lower == (given.name == "islower"));
}

Value classify(const Value& subject, const Given& given) {
  const std::string_view name = given.name;
  const auto belongs = [&](const Value& character) {
    const std::string_view category = category_of(character.text());
    if (name == "isspace") return space_bytes(character.text()) > 0;
    if (name == "isascii") return character.text().size() == 1;
    if (name == "isdigit" || name == "isdecimal") return category == "Nd";
    return (category[0] == 'L' && name != "isnumeric") || (category[0] == 'N' && name != "isalpha");
  };
  return Value::boolean((subject.is_true() || name == "isascii") &&
                        std::ranges::all_of(subject.items(), belongs));
}

Value justify(const Value& subject, const Given& given) {
  const int64_t width = given[0].whole();
  const std::string fill = given.get(1, text_of(" ")).text();
  std::string_view text = subject.text();
  if (width <= subject.length()) return subject;
  if (given.name == "zfill") {
    const int64_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
    return Value::string(std::string(text.substr(0, sign)) +
                         pad(text.substr(sign), width - sign, '>', "0"));
  }
  if (given.name != "center") {
    return Value::string(pad(text, width, given.name == "ljust" ? '<' : '>', fill));
  }
  // Where the room is odd, Python puts the extra character on the left of an odd width.
  const bool leans = width % 2 == 1 && subject.length() % 2 == 0;
  return Value::string(leans ? fill + pad(text, width - 1, '^', fill)
                             : pad(text, width, '^', fill));
}

Value join_items(const Value& subject, const Given& given) {
  return join(given[0].items(), subject.text());
}

Value format(const Value& subject, const Given& given) {
  return Value::string(format_with_braces(subject.text(), given.all));
}

Value find_item(const Value& subject, const Given& given) {
  const Value::Items items = subject.items();
  const auto matches = [&](const Value& item) { return item.equals(given[0]); };
  if (given.name == "count") return Value::integer(std::ranges::count_if(items, matches));
  const auto found = std::ranges::find_if(items, matches);
  if (found == items.end()) throw Error("`index` finds nothing");
  return Value::integer(found - items.begin());
}

Value copy(const Value& subject, const Given& /*given*/) { return subject; }

Value get(const Value& subject, const Given& given) {
  const Value found = subject.field(given[0].as_key());
  return found.is(Is::kUndefined) ? given.get(1) : found;
}

Value view(const Value& subject, const Given& given) {
  if (given.name != "values") {
    return Value::list(given.name == "keys" ? subject.items() : subject.pairs());
  }
  Value::Items values;
  for (const auto& field : subject.fields()) values.push_back(field.second);
  return Value::list(std::move(values));
}

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"strip lstrip rstrip", "chars", strip},
    {"split rsplit", "sep maxsplit", split},
    {"partition rpartition", "sep", partition},
    {"splitlines", "keepends", split_lines},
    {"replace", "old new count", replace},
    {"startswith endswith", "affix start end", has_affix},
    {"removeprefix removesuffix", "affix", remove_affix},
    {"find rfind index rindex", "sub start end", find_text},
    {"count", "sub start end", count_text},
    {"lower upper title capitalize", "", recase},
    {"islower isupper", "", has_case},
    {"isspace isascii isdigit isdecimal isnumeric isalpha isalnum", "", classify},
    {"ljust rjust center zfill", "width fillchar", justify},
    {"join", "iterable", join_items},
    {"format", "*", format},
});

constexpr auto kListMethods = std::to_array<Builtin>({
    {"index count", "value", find_item},
    {"copy", "", copy},
});

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"get", "key default", get},
    {"items keys values", "", view},
    {"copy", "", copy},
});

}  // namespace

const Callable* find_method(const Value& subject, std::string_view name) {
  static const Builtins kOfStrings{kStringMethods}, kOfLists{kListMethods}, kOfDicts{kDictMethods};
  if (subject.is(Is::kString)) return kOfStrings.find(name);
  if (subject.is(Is::kList)) return kOfLists.find(name);
  return subject.is(Is::kDict) ? kOfDicts.find(name) : nullptr;
}

Value call_method(std::string_view name, const Value& subject, const Arguments& arguments) {
  if (const Callable* method = find_method(subject, name)) return (*method)(subject, arguments);
  if (changes_its_subject(subject, name)) {
    throw Error("it calls `{}`, but transformers lets no template change {}", name,
                subject.kind_name());
  }
  throw Error("propane does not have the method `{:.40}` for {}", name, subject.kind_name());
}

bool changes_its_subject(const Value& subject, std::string_view name) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
  };
  if (subject.is(Is::kDict)) return is_among({"clear", "pop", "popitem", "setdefault", "update"});
  return subject.is(Is::kList) &&
         is_among({"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"});
}

}  // namespace propane::text::jinja
