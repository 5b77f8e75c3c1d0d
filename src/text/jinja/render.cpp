#include "text/jinja/render.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"
#include "text/jinja/operators.h"

namespace propane::text::jinja {
namespace {

using Op = Node::Kind;
using Is = Value::Kind;

// This limits the nesting of statements, expressions and macros, as a worker's stack may be small.
constexpr int kMaxDepth = 400;

enum class Flow { kOn, kBreak, kContinue };

// Holds the variables of the template, of one iteration of a loop, or of one call of a macro.
struct Scope {
  const Scope* outer = nullptr;
  std::vector<std::pair<std::string_view, Value>> variables;

  void set(std::string_view name, Value value) { variables.emplace_back(name, std::move(value)); }

  [[nodiscard]] Value get(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      const auto& all = scope->variables;
      if (all.size() > 32) Budget::spend(all.size() / 32);
      const auto found = std::find_if(all.rbegin(), all.rend(),
                                      [&](const auto& each) { return each.first == name; });
      if (found != all.rend()) return found->second;
    }
    return find_function(name);
  }
};

class Renderer {
 public:
  Rendering run(const Node& root, const Value::Fields& variables) {
    Scope scope;
    for (const auto& [name, value] : variables) scope.set(name, value);
    try {
      run_whole(root, scope);
    } catch (const Error& error) {
      throw Error("line {}: {}", line_, error.what());
    }
    if (out_.generations.size() != generations_) out_.generations.clear();
    return std::move(out_);
  }

 private:
  struct Step {
    Step(Renderer& renderer, const Node& node) : depth(renderer.depth_) {
      renderer.line_ = node.line;
      Budget::spend(1);
      if (++depth > kMaxDepth) throw Error("its macros or loops call themselves too deeply");
    }
    ~Step() { --depth; }
    int& depth;
  };

  void run_whole(const Node& block, const Scope& outer) {
    Scope scope{&outer};
    if (execute(block, scope) != Flow::kOn) {
      throw Error("propane cannot break or continue from here");
    }
  }

  Flow execute(const Node& node, Scope& scope) {
    const Step step(*this, node);
    const std::vector<Node>& parts = node.parts;
    switch (node.kind) {
      case Op::kBlock:
        for (const Node& part : parts) {
          if (const Flow flow = execute(part, scope); flow != Flow::kOn) return flow;
        }
        break;
      case Op::kPrint: print(evaluate(parts[0], scope)); break;
      case Op::kIf: {
        size_t i = 0;
        while (i + 1 < parts.size() && !evaluate(parts[i], scope).is_true()) i += 2;
        return execute(parts[std::min(i + 1, parts.size() - 1)], scope);
      }
      case Op::kFor: return run_loop(node, evaluate(parts[1], scope), scope, 0);
      case Op::kSet: assign(parts[0], evaluate(parts[1], scope), scope); break;
      case Op::kWith: {
        Scope inner{&scope};
        assign(parts[0], evaluate(parts[1], scope), inner);
        return execute(parts[2], inner);
      }
      case Op::kGeneration: {
        const size_t begin = out_.text.size();
        run_whole(parts[0], scope);
        Budget::allocate(sizeof(Span));
        out_.generations.push_back({begin, out_.text.size()});
        ++generations_;
        break;
      }
      default: return node.kind == Op::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kOn;
  }

  void print(const Value& value) {
    const size_t at = out_.text.size();
    if (value.is(Is::kString)) {
      out_.text += value.text();
    } else {
      out_.text += value.print();
    }
    if (out_.text.size() > kMaxValueBytes) throw Error("it writes more than 256 MiB");
    Budget::allocate(out_.text.size() - at);
    if (value.identity() != captured_value_.identity()) return;
    const Rendering marks = std::exchange(captured_marks_, {});
    const auto moved = [&](const Span& span) { return Span{at + span.begin, at + span.end}; };
    for (const Span& span : marks.generations) out_.generations.push_back(moved(span));
    for (const auto& [dict, span] : marks.iterations)
      out_.iterations.emplace_back(dict, moved(span));
  }

  // Gives what write() prints as a string. Its marks go into the output if that string does.
  template <class Write>
  Value capture(const Write& write) {
    Rendering own = std::exchange(out_, {});
    write();
    std::swap(own, out_);
    Budget::release(own.text.size());
    Value value = Value::string(std::exchange(own.text, {}));
    if (!own.generations.empty() || !own.iterations.empty()) {
      captured_value_ = value;
      captured_marks_ = std::move(own);
    }
    return value;
  }

  static void assign(const Node& target, const Value& value, Scope& scope) {
    if (target.kind == Op::kVariable) return scope.set(target.name, value);
    if (target.kind == Op::kAttribute) {
      return scope.get(target.parts[0].name).assign(target.name, value);
    }
    const Value::Items values = value.items(target.parts.size() + 1);
    if (values.size() != target.parts.size()) {
      throw Error("it unpacks {} values into {} variables", value.length(), target.parts.size());
    }
    for (size_t i = 0; i < values.size(); ++i) assign(target.parts[i], values[i], scope);
  }

  Flow run_loop(const Node& node, const Value& items, const Scope& outer, int64_t depth) {
    std::function<bool(const Value&)> keeps;
    if (!node.parts[2].value.is_true() || node.parts[2].kind != Op::kLiteral) {
      keeps = [&](const Value& item) {
        Scope scope{&outer};
        assign(node.parts[0], item, scope);
        return evaluate(node.parts[2], scope).is_true();
      };
    }
    Loop loop(items.items(), std::move(keeps), depth);
    const auto recurse = [&](const Arguments& arguments) {
      if (!node.value.is_true()) throw Error("it calls a loop that is not `recursive`");
      const Given given("loop", "iterable", arguments);
      return capture([&] { run_loop(node, given[0], outer, depth + 1); });
    };
    const Value state =
        Value::object(recurse, [&](std::string_view name) { return loop.attribute(name); });
    Value outer_subject = subject_;
    bool finished_one = false;  // Jinja runs the else unless an iteration reached its end.
    Scope scope{&outer};
    while (const std::optional<Value> item = loop.next()) {
      scope.variables.clear();
      scope.set("loop", state);
      assign(node.parts[0], subject_ = *item, scope);
      const size_t begin = out_.text.size();
      const Flow flow = execute(node.parts[3], scope);
      if (subject_.is(Is::kDict) && out_.text.size() > begin) {
        Budget::allocate(sizeof out_.iterations[0]);
        out_.iterations.emplace_back(subject_, Span{begin, out_.text.size()});
      }
      finished_one = finished_one || flow == Flow::kOn;
      if (flow == Flow::kBreak) break;
    }
    subject_ = std::move(outer_subject);
    scope.variables.clear();
    return finished_one ? Flow::kOn : execute(node.parts[4], scope);
  }

  Value call_macro(const Node& macro, const Scope& outer, Arguments given) {
    Scope scope{&outer};
    const auto take = [&](std::string_view name) {
      const auto found = std::ranges::find(given.named, name, &Value::Fields::value_type::first);
      if (found == given.named.end()) return false;
      scope.set(name, found->second);
      given.named.erase(found);
      return true;
    };
    const size_t count = macro.parts.size() - 1;
    for (size_t i = 0; i < count; ++i) {
      const Node& parameter = macro.parts[i];
      if (i < given.positional.size()) {
        scope.set(parameter.name, given.positional[i]);
      } else if (!take(parameter.name)) {
        scope.set(parameter.name,
                  parameter.parts.empty() ? Value() : evaluate(parameter.parts[0], scope));
      }
    }
    take("caller");
    Value::Items& extra = given.positional;
    extra.erase(extra.begin(), extra.begin() + std::min(count, extra.size()));
    const bool has_varargs = macro.value.item(0).is_true();
    const bool has_kwargs = macro.value.item(1).is_true();
    if ((!extra.empty() && !has_varargs) || (!given.named.empty() && !has_kwargs)) {
      throw Error("the macro `{:.40}` does not take these arguments", macro.name);
    }
    if (has_varargs) scope.set("varargs", Value::list(extra, Value::Form::kTuple));
    if (has_kwargs) scope.set("kwargs", Value::dict(given.named));
    return capture([&] { run_whole(macro.parts.back(), scope); });
  }

  Value evaluate(const Node& node, const Scope& scope) {
    const Step step(*this, node);
    switch (node.kind) {
      case Op::kLiteral: return node.value;
      case Op::kVariable: return scope.get(node.name);
      case Op::kList:
      case Op::kTuple:
      case Op::kDict: return collect(node, scope);
      case Op::kCall: return call(node, scope);
      case Op::kCapture: return capture([&] { run_whole(node.parts[0], scope); });
      case Op::kMacro:
        return Value::object([&](const Arguments& all) { return call_macro(node, scope, all); });
      default: return compute(evaluate(node.parts[0], scope), node, scope);
    }
  }

  // Evaluates the nodes whose first part is their subject.
  Value compute(Value subject, const Node& node, const Scope& scope) {
    const auto part = [&](size_t i) { return evaluate(node.parts[i], scope); };
    switch (node.kind) {
      case Op::kNot: return Value::boolean(!subject.is_true());
      case Op::kAttribute: return attribute_of(subject, node.name);
      case Op::kChoice: return part(subject.is_true() ? 1 : 2);
      case Op::kSubscript: return subscript(subject, part(1));
      case Op::kBinary:
        if (node.name != "and" && node.name != "or") {
          return apply_operator(node.name, subject, part(1));
        }
        return subject.is_true() == (node.name == "or") ? subject : part(1);
      case Op::kComparison:
        for (const Node& link : std::span(node.parts).subspan(1)) {
          Value right = evaluate(link.parts[0], scope);
          if (!apply_operator(link.name, subject, right).is_true()) return Value::boolean(false);
          subject = std::move(right);
        }
        return Value::boolean(true);
      default: return apply(subject, node, arguments_of(node, 1, scope));
    }
  }

  static Value apply(const Value& subject, const Node& node, const Arguments& given) {
    if (node.kind == Op::kFilter) return call_filter(node.name, subject, given);
    if (node.kind == Op::kTest) return Value::boolean(call_test(node.name, subject, given));
    return slice_of(subject, given.positional[0], given.positional[1], given.positional[2]);
  }

  Value subscript(const Value& object, const Value& key) {
    Value found = subscript_of(object, key);
    if (subject_.is(Is::kInteger) && found.is(Is::kDict) && key.equals(subject_)) subject_ = found;
    return found;
  }

  Value call(const Node& node, const Scope& scope) {
    const Node& callee = node.parts[0];
    const bool is_member = callee.kind == Op::kAttribute;
    const Value subject = evaluate(is_member ? callee.parts[0] : callee, scope);
    const Arguments given = arguments_of(node, 1, scope);
    const Value function = is_member ? subject.field(callee.name) : subject;
    if (is_member && !function.is(Is::kObject)) return call_method(callee.name, subject, given);
    if (callee.kind == Op::kVariable && function.is(Is::kUndefined)) {
      throw Error("it calls `{:.40}`, which is neither its macro nor a function that propane has",
                  callee.name);
    }
    return function.call(given);
  }

  Arguments arguments_of(const Node& node, size_t first, const Scope& scope) {
    Arguments given;
    for (const Node& part : std::span(node.parts).subspan(first)) {
      const Value value = evaluate(part.kind == Op::kKeyword ? part.parts[0] : part, scope);
      if (part.kind != Op::kKeyword) {
        given.positional.push_back(value);
      } else if (part.name == "*") {
        for (Value& item : value.items()) given.positional.push_back(std::move(item));
      } else if (part.name == "**") {
        for (const auto& [key, field] : value.fields()) set_field(given.named, key, field);
      } else {
        set_field(given.named, part.name, value);
      }
    }
    line_ = node.line;
    return given;
  }

  Value collect(const Node& node, const Scope& scope) {
    Value::Items items = arguments_of(node, 0, scope).positional;
    if (node.kind == Op::kList) return Value::list(std::move(items));
    if (node.kind == Op::kTuple) return Value::list(std::move(items), Value::Form::kTuple);
    Value::Fields fields;
    for (size_t i = 0; i < items.size(); i += 2) set_field(fields, items[i].as_key(), items[i + 1]);
    return Value::dict(std::move(fields));
  }

  Rendering out_;
  size_t generations_ = 0;  // This also counts those that did not reach the output.
  Value subject_;           // It belongs to the innermost iteration: see Rendering::iterations.
  Value captured_value_;
  Rendering captured_marks_;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace

Rendering render(const Node& root, const Value::Fields& variables, int64_t steps) {
  const Budget budget(steps);
  return Renderer().run(root, variables);
}

}  // namespace propane::text::jinja
