#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/read_double.h"

namespace propane::text::jinja {
namespace {

constexpr int kMaxHeight = 200;
constexpr int kMaxNesting = 60;

}  // namespace

ExpressionParser::Nested::Nested(ExpressionParser& parser) : depth(parser.nesting_) {
  if (++depth > kMaxNesting) parser.refuse("it is nested too deeply");
}

bool ExpressionParser::is_among(Words words, size_t ahead) const {
  const Token& token = tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) &&
         std::ranges::find(words, token.text) != words.end();
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) refuse_token();
}

const std::string& ExpressionParser::take(Token::Kind kind) {
  if (!is(kind)) refuse_token();
  return tokens_[next_++].text;
}

void ExpressionParser::refuse(std::string_view cause) const {
  throw Error("line {}: {}", tokens_[next_].line, cause);
}

void ExpressionParser::refuse_token() const {
  const std::string& text = tokens_[next_].text;
  refuse(text.empty() ? "a tag ends too soon"
                      : fmt::format("propane cannot read `{:.40}` here", text));
}

void ExpressionParser::add(Node& node, Node part) const {
  node.height = std::max(node.height, part.height + 1);
  if (node.height > kMaxHeight) refuse("an expression is too long");
  node.parts.push_back(std::move(part));
}

Node ExpressionParser::make(Kind kind, std::string name) const {
  return {kind, tokens_[next_ > 0 ? next_ - 1 : 0].line, std::move(name)};
}

Node ExpressionParser::make(Kind kind, std::string name, Node first) const {
  Node node = make(kind, std::move(name));
  add(node, std::move(first));
  return node;
}

Node ExpressionParser::make(Kind kind, std::string name, Node first, Node second) const {
  Node node = make(kind, std::move(name), std::move(first));
  add(node, std::move(second));
  return node;
}

Node ExpressionParser::literal(Value value) const {
  Node node = make(Kind::kLiteral);
  node.value = std::move(value);
  return node;
}

void ExpressionParser::read_items(std::string_view closer, const std::function<void()>& read) {
  while (!accept(closer)) {
    read();
    if (!is_among({closer})) expect(",");
  }
}

Node ExpressionParser::tuple(Rule item) {
  Node node = (this->*item)();
  if (!is_among({","})) return node;
  node = make(Kind::kTuple, "", std::move(node));
  while (accept(",") && !is(Token::Kind::kClose) && !is_among({")", "in"})) {
    add(node, (this->*item)());
  }
  return node;
}

Node ExpressionParser::target() {
  const Nested nested(*this);
  if (accept("(")) {
    Node node = tuple(&ExpressionParser::target);
    expect(")");
    return node;
  }
  Node node = make(Kind::kVariable, take(Token::Kind::kName));
  if (!accept(".")) return node;
  return make(Kind::kAttribute, take(Token::Kind::kName), std::move(node));
}

Node ExpressionParser::expression() {
  const Nested nested(*this);
  Node node = disjunction();
  while (accept("if")) {
    Node choice = make(Kind::kChoice, "", disjunction(), std::move(node));
    add(choice, accept("else") ? expression() : literal({}));
    node = std::move(choice);
  }
  return node;
}

Node ExpressionParser::chain(Words operators, Rule operand) {
  Node node = (this->*operand)();
  while (is_among(operators)) {
    const std::string& name = tokens_[next_++].text;
    node = make(Kind::kBinary, name, std::move(node), (this->*operand)());
  }
  return node;
}

Node ExpressionParser::disjunction() { return chain({"or"}, &ExpressionParser::conjunction); }

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nested nested(*this);
  return make(Kind::kNot, "", negation());
}

Node ExpressionParser::comparison() {
  Node node = make(Kind::kComparison, "", sum());
  while (is_among({"==", "!=", "<", "<=", ">", ">=", "in", "not"})) {
    const std::string& name = tokens_[next_++].text;
    if (name == "not") expect("in");
    add(node, make(Kind::kKeyword, name == "not" ? "not in" : name, sum()));
  }
  if (node.parts.size() == 1) return std::move(node.parts[0]);
  return node;
}

Node ExpressionParser::filtered() {
  Node node = signed_operand();
  while (is_among({"|", "is"})) {
    node = tokens_[next_++].text == "is" ? test(std::move(node)) : filter(std::move(node));
  }
  return node;
}

Node ExpressionParser::signed_operand() {
  if (!is_among({"-", "+"})) return postfixed();
  const Nested nested(*this);
  const Value sign = Value::integer(tokens_[next_++].text == "-" ? -1 : 1);
  return make(Kind::kBinary, "*", literal(sign), signed_operand());
}

Node ExpressionParser::filter(Node subject) {
  return with_arguments(make(Kind::kFilter, take(Token::Kind::kName), std::move(subject)));
}

Node ExpressionParser::test(Node subject) {
  const bool negated = accept("not");
  Node node = make(Kind::kTest, take(Token::Kind::kName), std::move(subject));
  if (is(Token::Kind::kString) || is(Token::Kind::kNumber) || is_among({"[", "{"}) ||
      (is(Token::Kind::kName) && !is_among({"and", "or", "else"}))) {
    add(node, postfixed());
  } else {
    node = with_arguments(std::move(node));
  }
  if (negated) return make(Kind::kNot, "", std::move(node));
  return node;
}

Node ExpressionParser::with_arguments(Node call) {
  if (!accept("(")) return call;
  read_items(")", [&] {
    const bool is_named = is(Token::Kind::kName) && is_among({"="}, 1);
    if (!is_named && !is_among({"*", "**"})) return add(call, expression());
    const std::string& name = tokens_[next_++].text;
    if (is_named) expect("=");
    add(call, make(Kind::kKeyword, name, expression()));
  });
  return call;
}

Node ExpressionParser::postfixed() {
  Node node = primary();
  while (true) {
    if (is_among({"("})) {
      node = with_arguments(make(Kind::kCall, "", std::move(node)));
    } else if (accept("[")) {
      node = subscript(std::move(node));
    } else if (!accept(".")) {
      return node;
    } else if (is(Token::Kind::kNumber)) {
      node = make(Kind::kSubscript, "", std::move(node), number());
    } else {
      node = make(Kind::kAttribute, take(Token::Kind::kName), std::move(node));
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  const auto bound = [&] { return is_among({":", "]"}) ? literal(Value::none()) : expression(); };
  Node node = make(Kind::kSubscript, "", std::move(object), bound());
  if (accept(":")) {
    node.kind = Kind::kSlice;
    add(node, bound());
    add(node, accept(":") ? bound() : literal(Value::none()));
  }
  expect("]");
  return node;
}

Node ExpressionParser::primary() {
  if (is(Token::Kind::kNumber)) return number();
  if (is(Token::Kind::kString)) {
    std::string text;
    while (is(Token::Kind::kString)) text += take(Token::Kind::kString);
    return literal(Value::string(std::move(text)));
  }
  if (accept("(")) {
    Node node = is_among({")"}) ? make(Kind::kTuple) : tuple(&ExpressionParser::expression);
    expect(")");
    return node;
  }
  if (is_among({"[", "{"})) {
    const bool is_dict = take(Token::Kind::kSymbol) == "{";
    Node node = make(is_dict ? Kind::kDict : Kind::kList);
    read_items(is_dict ? "}" : "]", [&] {
      add(node, expression());
      if (!is_dict) return;
      expect(":");
      add(node, expression());
    });
    return node;
  }
  const std::string& name = take(Token::Kind::kName);
  if (name == "true" || name == "True") return literal(Value::boolean(true));
  if (name == "false" || name == "False") return literal(Value::boolean(false));
  if (name == "none" || name == "None") return literal(Value::none());
  return make(Kind::kVariable, name);
}

Node ExpressionParser::number() {
  std::string text = tokens_[next_].text;
  std::erase(text, '_');
  const char letter = static_cast<char>(text[1] | 0x20);
  const int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
  Value value;
  if (base == 10 && text.find_first_of(".eE") != std::string::npos) {
    value = Value::real(read_double(text.c_str(), nullptr));
  } else {
    int64_t whole = 0;
    const char* end = text.data() + text.size();
    const auto read = std::from_chars(text.data() + (base == 10 ? 0 : 2), end, whole, base);
    if (read.ptr != end || read.ec != std::errc()) refuse_token();
    value = Value::integer(whole);
  }
  ++next_;
  return literal(value);
}

}  // namespace propane::text::jinja
