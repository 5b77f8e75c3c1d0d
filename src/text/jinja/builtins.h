// The filters, tests, methods and functions that chat templates use. Any other, and any argument
// that is not implemented, throws Error.
#pragma once

#include "text/jinja/value.h"

namespace propane::text::jinja {

struct Arguments {
  Value::Items positional;
  Value::Fields named;
};

Value call_filter(std::string_view name, const Value& subject, const Arguments& arguments);
bool call_test(std::string_view name, const Value& subject, const Arguments& arguments);
Value call_method(std::string_view name, const Value& subject, const Arguments& arguments);
Value call_function(std::string_view name, const Arguments& arguments);
bool is_function(std::string_view name);

}  // namespace propane::text::jinja
