// Recursive descent, with Jinja's precedence: a filter binds tighter than any operator.
#include "text/jinja/parser.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/lexer.h"

namespace propane::text::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr int kMaxHeight = 200;
constexpr int kMaxNesting = 60;

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // Up to the tag that has one of `ends`, whose word is then the next token.
  Node block(Words ends) {
    const Nested nested(*this);
    Node body = make(Kind::kBlock, "");
    while (!is(Token::Kind::kEnd)) {
      const Token& token = tokens_[next_++];
      if (token.kind == Token::Kind::kText) {
        add(body, make(Kind::kPrint, "", literal(Value::string(token.text))));
      } else if (token.kind == Token::Kind::kPrint) {
        add(body, make(Kind::kPrint, "", expression()));
        close();
      } else if (is_among(ends)) {
        return body;
      } else {
        add(body, statement());
      }
    }
    if (ends.size() > 0) refuse(fmt::format("{{% {} %}} is missing", *ends.begin()));
    return body;
  }

 private:
  struct Nested {
    explicit Nested(Parser& parser) : depth(parser.nesting_) {
      if (++depth > kMaxNesting) parser.refuse("it is nested too deeply");
    }
    ~Nested() { --depth; }
    int& depth;
  };

  [[nodiscard]] const Token& peek() const { return tokens_[next_]; }
  [[nodiscard]] bool is(Token::Kind kind) const { return peek().kind == kind; }
  [[nodiscard]] bool is_among(Words words) const {
    return (is(Token::Kind::kName) || is(Token::Kind::kSymbol)) &&
           std::find(words.begin(), words.end(), peek().text) != words.end();
  }
  bool accept(std::string_view word) { return is_among({word}) && ++next_ > 0; }
  void expect(std::string_view word) {
    if (!accept(word)) refuse_token();
  }
  const std::string& take(Token::Kind kind) {
    if (!is(kind)) refuse_token();
    return tokens_[next_++].text;
  }
  void close() { take(Token::Kind::kClose); }
  [[noreturn]] void refuse(std::string_view cause) const {
    throw Error("line {}: {}", peek().line, cause);
  }
  [[noreturn]] void refuse_token() const {
    refuse(peek().text.empty() ? "a tag ends too soon"
                               : fmt::format("propane cannot read `{:.40}` here", peek().text));
  }

  void add(Node& node, Node part) const {
    node.height = std::max(node.height, part.height + 1);
    if (node.height > kMaxHeight) refuse("an expression is too long");
    node.parts.push_back(std::move(part));
  }
  template <class... Parts>
  [[nodiscard]] Node make(Kind kind, std::string name, Parts... parts) const {
    Node node{kind, tokens_[next_ > 0 ? next_ - 1 : 0].line, std::move(name)};
    (add(node, std::move(parts)), ...);
    return node;
  }
  [[nodiscard]] Node literal(Value value) const {
    Node node = make(Kind::kLiteral, "");
    node.value = std::move(value);
    return node;
  }

  // The rest of a tag, and a block up to and with the tag `end`.
  Node block_until(std::string_view end) {
    close();
    Node body = block({end});
    expect(end);
    close();
    return body;
  }

  Node statement() {
    const std::string& word = take(Token::Kind::kName);
    if (word == "if") return if_statement();
    if (word == "for") return for_statement();
    if (word == "set") return set_statement();
    if (word == "generation") return make(Kind::kGeneration, "", block_until("endgeneration"));
    if (word != "break" && word != "continue") {
      refuse(fmt::format("propane cannot run {{% {} %}} here", word));
    }
    close();
    return make(word == "break" ? Kind::kBreak : Kind::kContinue, "");
  }

  Node else_part(std::string_view end) {
    if (accept("else")) return block_until(end);
    expect(end);
    close();
    return make(Kind::kBlock, "");
  }

  Node if_statement() {
    const Nested nested(*this);
    Node node = make(Kind::kIf, "", disjunction());
    close();
    add(node, block({"endif", "elif", "else"}));
    add(node, accept("elif") ? if_statement() : else_part("endif"));
    return node;
  }

  Node for_statement() {
    Node variables = make(Kind::kList, "");
    do {
      add(variables, make(Kind::kVariable, take(Token::Kind::kName)));
    } while (accept(","));
    expect("in");
    Node node = make(Kind::kFor, "", std::move(variables), disjunction());
    add(node, accept("if") ? expression() : literal(Value::boolean(true)));
    close();
    add(node, block({"endfor", "else"}));
    add(node, else_part("endfor"));
    return node;
  }

  Node set_statement() {
    Node target = make(Kind::kVariable, take(Token::Kind::kName));
    if (accept(".")) target = make(Kind::kAttribute, take(Token::Kind::kName), std::move(target));
    Node node = make(Kind::kSet, "", std::move(target));
    if (accept("=")) {
      add(node, expression());
      close();
    } else {
      add(node, make(Kind::kCapture, "", block_until("endset")));
    }
    return node;
  }

  Node expression() {
    const Nested nested(*this);
    Node node = disjunction();
    while (accept("if")) {
      Node choice = make(Kind::kChoice, "", disjunction(), std::move(node));
      add(choice, accept("else") ? expression() : literal({}));
      node = std::move(choice);
    }
    return node;
  }

  Node chain(Words operators, Node (Parser::*operand)()) {
    Node node = (this->*operand)();
    while (is_among(operators)) {
      const std::string& name = tokens_[next_++].text;
      node = make(Kind::kBinary, name, std::move(node), (this->*operand)());
    }
    return node;
  }
  Node disjunction() { return chain({"or"}, &Parser::conjunction); }
  Node conjunction() { return chain({"and"}, &Parser::negation); }
  Node negation() {
    if (!accept("not")) return comparison();
    const Nested nested(*this);
    return make(Kind::kNot, "", negation());
  }
  // Python's a < b < c is left to be refused.
  Node comparison() {
    Node left = sum();
    if (accept("not")) {
      expect("in");
      return make(Kind::kNot, "", make(Kind::kBinary, "in", std::move(left), sum()));
    }
    if (!is_among({"==", "!=", "<", "<=", ">", ">=", "in"})) return left;
    const std::string& name = tokens_[next_++].text;
    return make(Kind::kBinary, name, std::move(left), sum());
  }
  Node sum() { return chain({"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain({"~"}, &Parser::product); }
  Node product() { return chain({"*", "//", "%"}, &Parser::filtered); }

  Node filtered() {
    Node node = accept("-") ? make(Kind::kBinary, "-", literal(Value::integer(0)), postfixed())
                            : postfixed();
    while (is_among({"|", "is"})) {
      if (accept("is")) {
        node = test(std::move(node));
        continue;
      }
      expect("|");
      node = make(Kind::kFilter, take(Token::Kind::kName), std::move(node));
      if (accept("(")) read_arguments(node);
    }
    return node;
  }

  Node test(Node subject) {
    const bool negated = accept("not");
    Node node = make(Kind::kTest, take(Token::Kind::kName), std::move(subject));
    if (accept("(")) {
      read_arguments(node);
    } else if (is(Token::Kind::kString) || is(Token::Kind::kInteger) || is_among({"[", "{"}) ||
               (is(Token::Kind::kName) && !is_among({"and", "or", "else"}))) {
      add(node, postfixed());
    }
    if (negated) return make(Kind::kNot, "", std::move(node));
    return node;
  }

  // Calls read() for each item up to `closer`, and returns whether there was a comma.
  template <class Read>
  bool read_items(std::string_view closer, const Read& read) {
    bool comma = false;
    while (!accept(closer)) {
      read();
      if (is_among({closer})) continue;
      expect(",");
      comma = true;
    }
    return comma;
  }

  void read_arguments(Node& call) {
    read_items(")", [&] {
      if (is(Token::Kind::kName) && tokens_[next_ + 1].kind == Token::Kind::kSymbol &&
          tokens_[next_ + 1].text == "=") {
        const std::string& name = take(Token::Kind::kName);
        expect("=");
        add(call, make(Kind::kKeyword, name, expression()));
      } else {
        add(call, expression());
      }
    });
  }

  Node postfixed() {
    Node node = primary();
    while (is_among({".", "["})) {
      if (accept("[")) {
        node = subscript(std::move(node));
        continue;
      }
      expect(".");
      node = make(Kind::kAttribute, take(Token::Kind::kName), std::move(node));
      if (!accept("(")) continue;
      node.kind = Kind::kMethod;
      read_arguments(node);
    }
    return node;
  }

  Node subscript(Node object) {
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

  Node primary() {
    if (is(Token::Kind::kString)) {
      std::string text;
      while (is(Token::Kind::kString)) text += take(Token::Kind::kString);
      return literal(Value::string(std::move(text)));
    }
    if (is(Token::Kind::kInteger)) {
      int64_t number = 0;
      const char* end = peek().text.data() + peek().text.size();
      const auto read = std::from_chars(peek().text.data(), end, number);
      if (read.ptr != end || read.ec != std::errc()) refuse_token();
      ++next_;
      return literal(Value::integer(number));
    }
    if (is_among({"(", "[", "{"})) return bracketed();
    const std::string& name = take(Token::Kind::kName);
    if (name == "true" || name == "True") return literal(Value::boolean(true));
    if (name == "false" || name == "False") return literal(Value::boolean(false));
    if (name == "none" || name == "None") return literal(Value::none());
    if (!accept("(")) return make(Kind::kVariable, name);
    Node call = make(Kind::kCall, name);
    read_arguments(call);
    return call;
  }

  Node bracketed() {
    const std::string& opener = take(Token::Kind::kSymbol);
    Node node = make(opener == "{" ? Kind::kDict : Kind::kList, "");
    const bool comma = read_items(opener == "("   ? ")"
                                  : opener == "[" ? "]"
                                                  : "}",
                                  [&] {
                                    add(node, expression());
                                    if (node.kind != Kind::kDict) return;
                                    expect(":");
                                    add(node, expression());
                                  });
    if (opener == "(" && !comma && node.parts.size() == 1) return std::move(node.parts[0]);
    return node;
  }

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace

Node parse_template(std::string source) {
  return Parser(cut_into_tokens(std::move(source))).block({});
}

}  // namespace propane::text::jinja
