// The tree of a program in MIL, Apple's Model Intermediate Language.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/shape.h"

namespace propane::mil {

// It counts from 1, and is 0 in a tree that was not parsed. Equality of trees ignores it.
struct Location {
  int line = 0;
  int column = 0;
  bool operator==(const Location& /*other*/) const { return true; }
};

inline constexpr int64_t kUnknownDim = -1;  // It is written "?".

struct Type {
  enum class Kind { kTensor, kState, kList, kTuple, kDict };

  Kind kind = Kind::kTensor;
  std::string dtype;          // A tensor has one: "fp16", "int32", "bool", "string", ...
  Shape shape;                // This is a tensor's shape (rank 0 is a scalar), or a list's length.
  std::vector<Type> members;  // The other kinds have these.
  bool operator==(const Type&) const = default;
};

// BLOBFILE(path, offset). The offset names the blob's record, not its data.
struct BlobRef {
  std::string path;
  uint64_t offset = 0;
  bool operator==(const BlobRef&) const = default;
};

struct Literal {
  // A dict's items are pairs, and a pair has two items. A tensor nests one list an axis.
  enum class Kind { kNumber, kBool, kString, kList, kTuple, kDict, kPair };

  Kind kind = Kind::kNumber;
  double number = 0;  // A bool is 0 or 1.
  std::string text;
  std::vector<Literal> items;
  bool operator==(const Literal& other) const;  // One nan equals another.
};

struct Value {
  Type type;
  std::variant<Literal, BlobRef> data;
  bool operator==(const Value&) const = default;
};

// A variable's name, or a value written in place.
using Operand = std::variant<std::string, Value>;

struct Argument {
  std::string name;
  std::vector<Operand> operands;
  bool variadic = false;  // It is written in brackets: values = (a, b).
  bool operator==(const Argument&) const = default;
};

struct Attribute {
  std::string name;
  Value value;
  bool operator==(const Attribute&) const = default;
};

struct Variable {
  Type type;
  std::string name;
  Location location;
  bool operator==(const Variable&) const = default;
};

// results = op(arguments)[attributes]; A `const` holds its value in the attribute `val`.
struct Operation {
  std::vector<Variable> results;
  std::string op;
  std::vector<Argument> arguments;
  std::vector<Attribute> attributes;
  Location location;
  bool operator==(const Operation&) const = default;
};

struct Function {
  std::string name = "main";
  std::string opset = "ios18";
  std::vector<Variable> inputs;
  std::vector<Attribute> attributes;
  std::vector<Operation> operations;
  std::vector<std::string> outputs;
  Location location;
  Location outputs_location;
  bool operator==(const Function&) const = default;
};

struct Program {
  std::string version = "1.3";  // It may also be "1.0".
  std::vector<Attribute> attributes;
  std::vector<Function> functions;
  bool operator==(const Program&) const = default;
};

}  // namespace propane::mil
