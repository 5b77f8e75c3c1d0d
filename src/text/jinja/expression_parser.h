// Reads expressions by recursive descent, with Jinja's precedence: a filter binds tighter than any
// operator. parser.cpp adds the statements.
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/parser.h"

namespace propane::text::jinja {

class ExpressionParser {
 public:
  using Rule = Node (ExpressionParser::*)();

  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // Reads one `item`, or a tuple of them if there is a comma.
  Node tuple(Rule item);
  Node expression();
  Node disjunction();  // It has no `if`.
  Node target();       // It reads what `for` or `set` assigns to.

 protected:
  using Kind = Node::Kind;
  using Words = std::initializer_list<std::string_view>;

  // Counts a level of recursion while it lives.
  struct Nested {
    explicit Nested(ExpressionParser& parser);
    ~Nested() { --depth; }
    int& depth;
  };

  [[nodiscard]] bool is(Token::Kind kind) const { return tokens_[next_].kind == kind; }
  [[nodiscard]] bool is_among(Words words, size_t ahead = 0) const;
  bool accept(std::string_view word) { return is_among({word}) && ++next_ > 0; }
  void expect(std::string_view word);
  const std::string& take(Token::Kind kind);
  [[noreturn]] void refuse(std::string_view cause) const;

  void add(Node& node, Node part) const;
  [[nodiscard]] Node make(Kind kind, std::string name = "") const;
  [[nodiscard]] Node make(Kind kind, std::string name, Node first) const;
  [[nodiscard]] Node make(Kind kind, std::string name, Node first, Node second) const;
  [[nodiscard]] Node literal(Value value) const;

  // Calls read() for each item up to and with `closer`.
  void read_items(std::string_view closer, const std::function<void()>& read);
  Node filter(Node subject);  // It reads from the filter's name on.

 private:
  [[noreturn]] void refuse_token() const;
  Node chain(Words operators, Rule operand);
  Node conjunction() { return chain({"and"}, &ExpressionParser::negation); }
  Node negation();
  Node comparison();
  Node sum() { return chain({"+", "-"}, &ExpressionParser::concatenation); }
  Node concatenation() { return chain({"~"}, &ExpressionParser::product); }
  Node product() { return chain({"*", "/", "//", "%"}, &ExpressionParser::power); }
  Node power() { return chain({"**"}, &ExpressionParser::filtered); }
  Node filtered();
  Node signed_operand();
  Node test(Node subject);
  Node with_arguments(Node call);
  Node postfixed();
  Node subscript(Node object);
  Node primary();
  Node number();

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace propane::text::jinja
