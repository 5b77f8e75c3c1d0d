#include "text/jinja/notation.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace propane::text::jinja {
namespace {

using Is = Value::Kind;

void append_json_string(std::string& out, std::string_view text, bool ascii_only) {
  Budget::spend(text.size() / 8);
  out += '"';
  for (size_t size = 0; !text.empty(); text.remove_prefix(size)) {
    const auto first = static_cast<unsigned char>(text[0]);
    size = 1;
    if (first >= ' ' && first != '"' && first != '\\' && (first < 0x7F || !ascii_only)) {
      out += text[0];
    } else if (const size_t at = std::string_view("\"\\\b\f\n\r\t").find(text[0]); at < 7) {
      out += {'\\', "\"\\bfnrt"[at]};
    } else {
      size = character_bytes(text);
      const uint32_t code = first_character(text).code;
      if (code > 0xFFFF) out += fmt::format("\\u{:04x}", 0xD7C0 + (code >> 10));
      out += fmt::format("\\u{:04x}", code > 0xFFFF ? 0xDC00 + (code & 0x3FF) : code);
      check_size(out.size());
    }
  }
  out += '"';
}

std::string json_scalar(const Value& value) {
  if (value.is(Is::kNone)) return "null";
  if (value.is(Is::kBool)) return value.is_true() ? "true" : "false";
  if (!value.is_number()) throw Error("got {} where a value of JSON is needed", value.kind_name());
  const std::string text = value.print();
  return text == "nan" ? "NaN" : text == "inf" ? "Infinity" : text == "-inf" ? "-Infinity" : text;
}

void append_json(std::string& out, const Value& value, const JsonStyle& style, int level) {
  Budget::spend(1);
  const bool is_dict = value.is(Is::kDict);
  if (value.is(Is::kString)) return append_json_string(out, value.text(), style.ascii_only);
  if (!is_dict && !value.is(Is::kList)) {
    out += json_scalar(value);
    return;
  }
  bool is_first = true;
  const auto start_item = [&] {
    if (!std::exchange(is_first, false)) out += style.after_item;
    if (style.indent) out += '\n' + repeat(*style.indent, level + 1);
    check_size(out.size());
  };
  out += is_dict ? '{' : '[';
  if (is_dict) {
    std::vector<const Value::Fields::value_type*> fields;
    for (const auto& field : value.fields()) fields.push_back(&field);
    if (style.sorts_keys) {
      std::ranges::stable_sort(fields, &Value::is_less,
                               [](const auto* field) { return Value::from_key(field->first); });
    }
    for (const auto* field : fields) {
      start_item();
      const Value key = Value::from_key(field->first);
      append_json_string(out, key.is(Is::kString) ? key.text() : json_scalar(key),
                         style.ascii_only);
      append_json(out += style.after_key, field->second, style, level + 1);
    }
  } else {
    for (const Value& item : value.items()) {
      start_item();
      append_json(out, item, style, level + 1);
    }
  }
  if (style.indent && !is_first) out += '\n' + repeat(*style.indent, level);
  out += is_dict ? '}' : ']';
}

std::string python_string(std::string_view text) {
  Budget::spend(text.size() / 2);
  const auto has = [&](char c) { return text.find(c) != std::string_view::npos; };
  const char quote = has('\'') && !has('"') ? '"' : '\'';
  std::string out(1, quote);
  for (; !text.empty(); text.remove_prefix(character_bytes(text))) {
    const uint32_t code = first_character(text).code;
    const char group = category_of(text)[0];
    if (text[0] == quote || text[0] == '\\') {
      out += {'\\', text[0]};
    } else if (const size_t at = std::string_view("\n\r\t").find(text[0]); at < 3) {
      out += {'\\', "nrt"[at]};
    } else if (code == ' ' || (group != 'C' && group != 'Z')) {
      out += text.substr(0, character_bytes(text));
    } else {
      out += code <= 0xFF     ? fmt::format("\\x{:02x}", code)
             : code <= 0xFFFF ? fmt::format("\\u{:04x}", code)
                              : fmt::format("\\U{:08x}", code);
    }
  }
  return out + quote;
}

}  // namespace

std::string write_json(const Value& value, const JsonStyle& style) {
  std::string out;
  append_json(out, value, style, 0);
  return out;
}

std::string write_python(const Value& value) {
  Budget::spend(1);
  if (value.is(Is::kUndefined)) return "Undefined";
  if (value.is(Is::kNone) || value.is_number()) return value.print();
  if (value.is(Value::Form::kMarkup)) return "Markup(" + python_string(value.text()) + ")";
  if (value.is(Is::kString)) return python_string(value.text());
  // For these, Python would print an address in its memory.
  if (value.is(Value::Form::kGenerator)) throw Error("it prints a filter's items without `list`");
  const bool is_dict = value.is(Is::kDict);
  if (!is_dict && !value.is(Is::kList)) throw Error("it prints {}", value.kind_name());
  std::string inside;
  for (const Value& item : is_dict ? value.pairs() : value.items()) {
    if (!inside.empty()) inside += ", ";
    inside += is_dict ? write_python(item.item(0)) + ": " + write_python(item.item(1))
                      : write_python(item);
    check_size(inside.size());
  }
  if (value.is(Value::Form::kTuple)) return "(" + inside + (value.length() == 1 ? ",)" : ")");
  return is_dict ? "{" + inside + "}" : "[" + inside + "]";
}

}  // namespace propane::text::jinja
