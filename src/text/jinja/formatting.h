// Python's two ways to fill in a string. Each throws Error for a form that it does not have.
#pragma once

#include "text/jinja/value.h"

namespace propane::text::jinja {

// pattern % values, where those are a tuple, a dict or one value.
std::string format_with_percent(std::string_view pattern, const Value& values);
// pattern.format(...)
std::string format_with_braces(std::string_view pattern, const Arguments& arguments);

}  // namespace propane::text::jinja
