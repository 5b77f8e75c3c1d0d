// Any program, printed and parsed, is the same program.
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <bit>
#include <sstream>

#include "base/dtype.h"
#include "mil/parser.h"
#include "mil/printer.h"
#include "mil/values.h"

namespace propane::mil {
namespace {

// Each choice is RapidCheck's, so that it can shrink a failure.
int64_t below(int64_t bound) { return *rc::gen::resize(100, rc::gen::inRange<int64_t>(0, bound)); }

std::string one_of(std::initializer_list<const char*> words) {
  return words.begin()[below(std::ssize(words))];
}

template <class Make>
auto some(int64_t least, int64_t most, const Make& make) {
  std::vector<decltype(make())> items(least + below(most - least + 1));
  for (auto& item : items) item = make();
  return items;
}

// Most of these are also words of the grammar.
std::string any_name() {
  return one_of(
      {"x", "_1", "input", "offset", "state", "func", "nan", "tensor", "fp16", "BLOBFILE"});
}

template <class T>
std::vector<T> numbered(std::vector<T> items) {
  for (size_t i = 0; i < items.size(); ++i) items[i].name += std::to_string(i);
  return items;
}

Type any_type(int depth = 0) {
  const auto member = [&] { return any_type(depth + 1); };
  switch (depth < 3 ? below(8) : 0) {
    case 4: return {.kind = Type::Kind::kState, .members = {member()}};
    case 5: return {.kind = Type::Kind::kList, .shape = {below(4) - 1}, .members = {member()}};
    case 6: return {.kind = Type::Kind::kTuple, .members = some(1, 3, member)};
    case 7: return {.kind = Type::Kind::kDict, .members = some(2, 2, member)};
    default:
      return tensor_type(one_of({"fp16", "fp32", "int32", "uint8", "bool", "string"}),
                         Shape(some(0, 3, [] { return below(5) - 1; })));
  }
}

Literal any_element(const std::string& dtype) {
  if (dtype == "string")
    return {.kind = Literal::Kind::kString, .text = one_of({"", "a b", "\\", "}];//", "é"})};
  if (dtype == "bool") return {.kind = Literal::Kind::kBool, .number = below(2) != 0 ? 1.0 : 0.0};
  if (dtype == "fp16") return {.number = from_f16(below(1 << 16))};
  if (dtype == "fp32")
    return {.number = std::bit_cast<float>(static_cast<uint32_t>(below(1LL << 32)))};
  return {.number =
              static_cast<double>(dtype == "uint8" ? below(256) : below(1LL << 32) - (1LL << 31))};
}

Literal any_literal(const Type& type, int axis = 0) {
  const auto each_member = [&](Literal::Kind kind) {
    Literal literal{.kind = kind};
    for (const Type& member : type.members) literal.items.push_back(any_literal(member));
    return literal;
  };
  switch (type.kind) {
    case Type::Kind::kState: return any_literal(type.members[0]);
    case Type::Kind::kTuple: return each_member(Literal::Kind::kTuple);
    case Type::Kind::kDict:
      return {.kind = Literal::Kind::kDict,
              .items = some(0, 2, [&] { return each_member(Literal::Kind::kPair); })};
    case Type::Kind::kList:
      return {.kind = Literal::Kind::kList,
              .items = some(0, 2, [&] { return any_literal(type.members[0]); })};
    case Type::Kind::kTensor: break;
  }
  if (axis == type.shape.rank()) return any_element(type.dtype);
  const int64_t size = std::abs(type.shape[axis]);
  return {.kind = Literal::Kind::kList,
          .items = some(size, size, [&] { return any_literal(type, axis + 1); })};
}

Value any_value() {
  const Type type = any_type();
  if (type.kind == Type::Kind::kTensor && below(4) == 0)
    return {type, BlobRef{"@model_path/w.bin", static_cast<uint64_t>(below(INT64_MAX)) * 2}};
  return {type, any_literal(type)};
}

Variable any_variable() { return {any_type(), any_name()}; }

std::vector<Attribute> any_attributes() {
  return numbered(some(0, 2, [] { return Attribute{any_name(), any_value()}; }));
}

Argument any_argument() {
  const bool variadic = below(3) == 0;
  const auto operand = [] { return below(2) == 0 ? Operand(any_name()) : Operand(any_value()); };
  return {any_name(), some(variadic ? 0 : 1, variadic ? 3 : 1, operand), variadic};
}

Operation any_operation() {
  return {some(0, 3, any_variable), any_name(), numbered(some(0, 3, any_argument)),
          any_attributes()};
}

Function any_function() {
  return {any_name(),       one_of({"ios15", "ios18"}), some(0, 3, any_variable),
          any_attributes(), some(0, 4, any_operation),  some(0, 3, any_name)};
}

TEST(RoundTrip, PrintThenParse) {
  const auto property = [] {
    const Program program{one_of({"1.0", "1.3"}), any_attributes(), some(1, 2, any_function)};
    const std::string text = print(program);
    RC_LOG() << text;
    const Program parsed = parse(text);
    RC_ASSERT(static_cast<bool>(parsed == program));
    RC_ASSERT(print(parsed) == text);
  };
  // rc::check takes its seed from the clock.
  rc::detail::TestListenerAdapter quiet;
  const auto result = rc::detail::checkProperty(rc::detail::toProperty(property), {},
                                                {.seed = 1, .maxSuccess = 300}, quiet, {});
  if (!result.is<rc::detail::SuccessResult>()) {
    std::ostringstream message;
    rc::detail::printResultMessage(result, message);
    FAIL() << message.str();
  }
}

}  // namespace
}  // namespace propane::mil
