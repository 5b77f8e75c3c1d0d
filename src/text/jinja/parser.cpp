#include "text/jinja/parser.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/expression_parser.h"

namespace propane::text::jinja {
namespace {

class Parser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Reads up to the tag that has one of `ends`, whose word is then the next token.
  Node block(Words ends) {
    const Nested nested(*this);
    Node body = make(Kind::kBlock);
    while (!is(Token::Kind::kEnd)) {
      if (is(Token::Kind::kText)) {
        add(body, make(Kind::kPrint, "", literal(Value::string(take(Token::Kind::kText)))));
      } else if (is(Token::Kind::kPrint)) {
        take(Token::Kind::kPrint);
        add(body, closed(make(Kind::kPrint, "", tuple(&Parser::expression))));
      } else {
        take(Token::Kind::kStatement);
        if (is_among(ends)) return body;
        add(body, closed(statement()));
      }
    }
    if (ends.size() > 0) refuse(fmt::format("{{% {} %}} is missing", *ends.begin()));
    return body;
  }

 private:
  Node closed(Node node) {
    take(Token::Kind::kClose);
    return node;
  }

  // Reads the end of a tag, and the block that it opens.
  Node body(Words ends) {
    accept(":");
    take(Token::Kind::kClose);
    return block(ends);
  }

  Node body_until(std::string_view end) {
    Node node = body({end});
    expect(end);
    return node;
  }

  Node else_part(std::string_view end) {
    if (accept("else")) return body_until(end);
    expect(end);
    return make(Kind::kBlock);
  }

  // Reads up to the close of the statement's last tag.
  Node statement() {
    const std::string& word = take(Token::Kind::kName);
    if (word == "if") return if_statement();
    if (word == "for") return for_statement();
    if (word == "set") return set_statement();
    if (word == "with") return with_statement();
    if (word == "call") return call_statement();
    if (word == "filter") return make(Kind::kPrint, "", captured(true, "endfilter"));
    if (word == "print") return make(Kind::kPrint, "", expression());
    if (word == "generation") return make(Kind::kGeneration, "", body_until("endgeneration"));
    if (word == "break") return make(Kind::kBreak);
    if (word == "continue") return make(Kind::kContinue);
    if (word != "macro") refuse(fmt::format("propane cannot run {{% {:.40} %}} here", word));
    const std::string& name = take(Token::Kind::kName);
    Node variable = make(Kind::kVariable, name);
    return make(Kind::kSet, "", std::move(variable), with_body(parameters(name), "endmacro"));
  }

  Node if_statement() {
    Node node = make(Kind::kIf);
    do {
      add(node, tuple(&Parser::disjunction));
      add(node, body({"endif", "elif", "else"}));
    } while (accept("elif"));
    add(node, else_part("endif"));
    return node;
  }

  Node for_statement() {
    Node node = make(Kind::kFor, "", tuple(&Parser::target));
    expect("in");
    add(node, tuple(&Parser::disjunction));
    add(node, accept("if") ? expression() : literal(Value::boolean(true)));
    node.value = Value::boolean(accept("recursive"));
    add(node, body({"endfor", "else"}));
    add(node, else_part("endfor"));
    return node;
  }

  Node set_statement() {
    Node node = make(Kind::kSet, "", tuple(&Parser::target));
    add(node, accept("=") ? tuple(&Parser::expression) : captured(accept("|"), "endset"));
    return node;
  }

  // Reads a block whose output goes through the filters that its tag names.
  Node captured(bool has_filter, std::string_view end) {
    std::vector<Node> filters;
    for (; has_filter; has_filter = accept("|")) filters.push_back(filter(literal({})));
    Node node = make(Kind::kCapture, "", body_until(end));
    for (Node& each : filters) {
      Node applied = make(Kind::kFilter, each.name, std::move(node));
      for (size_t i = 1; i < each.parts.size(); ++i) add(applied, std::move(each.parts[i]));
      node = std::move(applied);
    }
    return node;
  }

  Node with_statement() {
    Node targets = make(Kind::kTuple), values = make(Kind::kTuple);
    for (bool more = !is(Token::Kind::kClose); more; more = accept(",")) {
      add(targets, target());
      expect("=");
      add(values, expression());
    }
    Node node = make(Kind::kWith, "", std::move(targets), std::move(values));
    add(node, body_until("endwith"));
    return node;
  }

  Node parameters(const std::string& macro_name) {
    Node macro = make(Kind::kMacro, macro_name);
    if (!accept("(")) return macro;
    read_items(")", [&] {
      Node parameter = make(Kind::kKeyword, take(Token::Kind::kName));
      if (accept("=")) add(parameter, expression());
      add(macro, std::move(parameter));
    });
    return macro;
  }

  Node with_body(Node macro, std::string_view end) {
    add(macro, body_until(end));
    macro.value = Value::list({Value::boolean(mentions_variable(macro, "varargs")),
                               Value::boolean(mentions_variable(macro, "kwargs"))});
    return macro;
  }

  Node call_statement() {
    Node caller = parameters("caller");
    Node call = expression();
    if (call.kind != Kind::kCall) refuse("{% call %} needs a call of a macro");
    add(call, make(Kind::kKeyword, "caller", with_body(std::move(caller), "endcall")));
    return make(Kind::kPrint, "", std::move(call));
  }
};

}  // namespace

Node parse_template(std::string source) {
  return Parser(cut_into_tokens(std::move(source))).block({});
}

bool mentions_variable(const Node& node, std::string_view name) {
  return (node.kind == Node::Kind::kVariable && node.name == name) ||
         std::ranges::any_of(node.parts,
                             [&](const Node& part) { return mentions_variable(part, name); });
}

}  // namespace propane::text::jinja
