// Python's operators on a template's values. Each throws Error where Value's operations would.
#pragma once

#include "text/jinja/value.h"

namespace propane::text::jinja {

// Applies any operator but `and` and `or`, which do not always look at their right side.
Value apply_operator(std::string_view name, const Value& left, const Value& right);
// int(number)
Value truncated(const Value& number);

// The first is object.name, and prefers a method. The second is object[key], and prefers a field.
Value attribute_of(const Value& object, std::string_view name);
Value subscript_of(const Value& object, const Value& key);
// object[start:stop:step], where each may be None.
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace propane::text::jinja
