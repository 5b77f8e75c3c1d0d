#include "mil/printer.h"

#include <cmath>
#include <string_view>

#include "base/error.h"
#include "mil/values.h"

namespace propane::mil {
namespace {

// Stands in for printf's %a, whose output depends on the C library and the locale.
std::string hex_float(double value) {
  if (std::isnan(value)) return "nan";
  const std::string sign = std::signbit(value) ? "-" : "";
  if (std::isinf(value)) return sign + "inf";
  if (value == 0) return sign + "0x0p+0";
  const int exponent = std::ilogb(value);
  const auto fraction = static_cast<uint64_t>(std::ldexp(std::fabs(value), 52 - exponent) - 0x1p52);
  std::string digits = fmt::format(".{:013x}", fraction);
  digits.erase(fraction == 0 ? 0 : digits.find_last_not_of('0') + 1);
  return fmt::format("{}0x1{}p{:+}", sign, digits, exponent);
}

std::string number_text(std::string_view dtype, double value) {
  const ElementType* element = find_element_type(dtype);
  PROPANE_CHECK(element != nullptr, "MIL has no dtype '{}'", dtype);
  if (element->kind == ElementType::Kind::kBool) return value != 0 ? "true" : "false";
  if (element->kind != ElementType::Kind::kFloat) {
    PROPANE_CHECK(value == std::trunc(value) && std::fabs(value) < 0x1p63, "{} as {}", value,
                  dtype);
    return std::to_string(static_cast<int64_t>(value));
  }
  // A number out of range stays as it is, so that formatting does not hide the mistake.
  const double rounded = round_to(dtype, value);
  return hex_float(rounded == 0 || std::isinf(rounded) ? value : rounded);
}

class Printer {
 public:
  explicit Printer(std::string_view version) : bare_scalars_(version != "1.0") {}

  [[nodiscard]] std::string take() { return std::move(out_); }

  void write(const Program& program) {
    out_ += "program(" + program.version + ")\n";
    if (!program.attributes.empty()) join("[", program.attributes, "]\n");
    out_ += "{\n";
    for (const Function& function : program.functions) write(function);
    out_ += "}\n";
  }

  void write(const Type& type) {
    switch (type.kind) {
      case Type::Kind::kTensor:
        if (type.shape.rank() == 0 && bare_scalars_) {
          out_ += type.dtype;
        } else {
          join("tensor<" + type.dtype + ", [", type.shape.dims(), "]>");
        }
        break;
      case Type::Kind::kList:
        join("list<", type.members, ", ");
        join("", type.shape.dims(), ">");
        break;
      case Type::Kind::kState: join("state<", type.members, ">"); break;
      case Type::Kind::kTuple: join("tuple<", type.members, ">"); break;
      case Type::Kind::kDict: join("dict<", type.members, ">"); break;
    }
  }

 private:
  void write(const Function& function) {
    join("    func " + function.name + "<" + function.opset + ">(", function.inputs, ") ");
    if (!function.attributes.empty()) join("[", function.attributes, "] ");
    out_ += "{\n";
    for (const Operation& op : function.operations) write(op);
    join("        } -> (", function.outputs, ");\n");
  }

  void write(const Operation& op) {
    out_ += "            ";
    if (!op.results.empty()) join("", op.results, " = ");
    join(op.op + "(", op.arguments, ")");
    if (!op.attributes.empty()) join("[", op.attributes, "]");
    out_ += ";\n";
  }

  void write(const Variable& variable) {
    write(variable.type);
    out_ += " " + variable.name;
  }

  void write(const Argument& argument) {
    const bool brackets = argument.variadic || argument.operands.size() != 1;
    out_ += argument.name + " = ";
    join(brackets ? "(" : "", argument.operands, brackets ? ")" : "");
  }

  void write(const Attribute& attribute) {
    out_ += attribute.name + " = ";
    write(attribute.value);
  }

  void write(const Operand& operand) {
    std::visit([&](const auto& alternative) { write(alternative); }, operand);
  }

  void write(const Value& value) {
    write(value.type);
    out_ += '(';
    if (const auto* blob = std::get_if<BlobRef>(&value.data)) {
      out_ += "BLOBFILE(path = ";
      write(string_value(blob->path));
      out_ += ", offset = ";
      write(tensor_type("uint64"));
      out_ += fmt::format("({}))", blob->offset);
    } else {
      write(std::get<Literal>(value.data), value.type);
    }
    out_ += ')';
  }

  // `type` says how numbers are spelt. For a pair it is the dict's.
  void write(const Literal& literal, const Type& type) {
    if (type.kind == Type::Kind::kState) return write(literal, type.members.at(0));
    switch (literal.kind) {
      case Literal::Kind::kNumber:
      case Literal::Kind::kBool: out_ += number_text(type.dtype, literal.number); break;
      case Literal::Kind::kString:
        PROPANE_CHECK(literal.text.find_first_of("\"\r\n") == std::string::npos,
                      "MIL has no way to write the string '{}'", literal.text);
        out_ += '"' + literal.text + '"';
        break;
      case Literal::Kind::kList: write_items('[', literal, type, ']'); break;
      case Literal::Kind::kTuple: write_items('(', literal, type, ')'); break;
      case Literal::Kind::kDict:
      case Literal::Kind::kPair: write_items('{', literal, type, '}'); break;
    }
  }

  void write_items(char left, const Literal& literal, const Type& type, char right) {
    const bool same_type = type.kind == Type::Kind::kTensor || literal.kind == Literal::Kind::kDict;
    out_ += left;
    for (size_t i = 0; i < literal.items.size(); ++i) {
      if (i > 0) out_ += ", ";
      write(literal.items[i],
            same_type ? type : type.members.at(type.kind == Type::Kind::kList ? 0 : i));
    }
    out_ += right;
  }

  void write(const std::string& name) { out_ += name; }
  void write(int64_t dim) { out_ += dim == kUnknownDim ? "?" : std::to_string(dim); }

  template <class T>
  void join(std::string_view left, const std::vector<T>& items, std::string_view right) {
    out_ += left;
    for (const T& item : items) {
      if (&item != items.data()) out_ += ", ";
      write(item);
    }
    out_ += right;
  }

  bool bare_scalars_;
  std::string out_;
};

}  // namespace

std::string print(const Program& program) {
  Printer printer(program.version);
  printer.write(program);
  return printer.take();
}

std::string print(const Type& type) {
  Printer printer("1.3");
  printer.write(type);
  return printer.take();
}

}  // namespace propane::mil
