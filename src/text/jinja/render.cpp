#include "text/jinja/render.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace propane::text::jinja {
namespace {

using Op = Node::Kind;

// A template comes with a model, and so from a stranger.
constexpr int64_t kMaxSteps = 20'000'000;
constexpr size_t kBytesPerStep = 256;

enum class Flow { kOn, kBreak, kContinue };

class Renderer {
 public:
  explicit Renderer(Value::Fields variables) : variables_(std::move(variables)) {}

  Rendering run(const Node& root) {
    try {
      run_whole(root);
    } catch (const Error& error) {
      throw Error("line {}: {}", line_, error.what());
    }
    return std::move(out_);
  }

 private:
  // Forgets the variables that were set during its life.
  struct Scope {
    explicit Scope(Value::Fields& all) : variables(all), size(all.size()) {}
    ~Scope() { variables.resize(size); }
    Value::Fields& variables;
    size_t size;
  };

  void spend(size_t steps) {
    steps_ += static_cast<int64_t>(steps);
    if (steps_ > kMaxSteps) throw Error("it runs for too long");
  }

  void run_whole(const Node& block) {
    const Scope scope(variables_);
    if (execute(block) != Flow::kOn) throw Error("propane cannot break or continue from here");
  }

  Flow execute(const Node& node) {
    spend(1);
    const std::vector<Node>& parts = node.parts;
    switch (node.kind) {
      case Op::kBlock:
        for (const Node& part : parts) {
          if (const Flow flow = execute(part); flow != Flow::kOn) return flow;
        }
        break;
      case Op::kPrint:
        out_.text += evaluate(parts[0]).print();
        if (out_.text.size() > Value::kMaxBytes) throw Error("it writes more than 256 MiB");
        break;
      case Op::kIf: return execute(parts[evaluate(parts[0]).is_true() ? 1 : 2]);
      case Op::kFor: run_loop(node); break;
      case Op::kSet: assign(parts[0], evaluate(parts[1])); break;
      case Op::kGeneration: {
        const size_t begin = out_.text.size();
        run_whole(parts[0]);
        out_.generations.push_back({begin, out_.text.size()});
        break;
      }
      default: return node.kind == Op::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kOn;
  }

  void assign(const Node& target, Value value) {
    if (target.kind == Op::kVariable) {
      variables_.emplace_back(target.name, std::move(value));
    } else {
      evaluate(target.parts[0]).assign(target.name, std::move(value));
    }
  }

  void bind(const Node& targets, const Value& item) {
    const Value::Items values = targets.parts.size() == 1 ? Value::Items{item} : item.items();
    if (values.size() != targets.parts.size())
      throw Error("a loop's variables do not fit its item");
    for (size_t i = 0; i < values.size(); ++i) assign(targets.parts[i], values[i]);
  }

  static Value loop_state(const Value::Items& items, int64_t i) {
    const int64_t size = std::ssize(items);
    return Value::name_space({{"index0", Value::integer(i)},
                              {"index", Value::integer(i + 1)},
                              {"first", Value::boolean(i == 0)},
                              {"last", Value::boolean(i == size - 1)},
                              {"length", Value::integer(size)},
                              {"revindex0", Value::integer(size - i - 1)},
                              {"revindex", Value::integer(size - i)},
                              {"depth0", Value::integer(0)},
                              {"depth", Value::integer(1)},
                              {"previtem", i > 0 ? items[i - 1] : Value()},
                              {"nextitem", i + 1 < size ? items[i + 1] : Value()}});
  }

  void run_loop(const Node& node) {
    Value::Items items = evaluate(node.parts[1]).items();
    std::erase_if(items, [&](const Value& item) {
      const Scope scope(variables_);
      bind(node.parts[0], item);
      return !evaluate(node.parts[2]).is_true();
    });
    bool finished_one = false;  // Jinja runs the else unless a pass reached its end.
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      spend(10);
      const Scope scope(variables_);
      bind(node.parts[0], items[i]);
      variables_.emplace_back("loop", loop_state(items, i));
      const size_t begin = out_.text.size();
      const Flow flow = execute(node.parts[3]);
      if (items[i].is(Value::Kind::kDict) && out_.text.size() > begin) {
        out_.passes.emplace_back(items[i], Span{begin, out_.text.size()});
      }
      finished_one = finished_one || flow == Flow::kOn;
      if (flow == Flow::kBreak) break;
    }
    if (!finished_one) run_whole(node.parts[4]);
  }

  [[nodiscard]] Value look_up(const std::string& name) const {
    const auto found = std::find_if(variables_.rbegin(), variables_.rend(),
                                    [&](const auto& variable) { return variable.first == name; });
    if (found != variables_.rend()) return found->second;
    return is_function(name) ? Value::name_space({}) : Value();  // Defined, true, and no more.
  }

  Value evaluate(const Node& node) {
    line_ = node.line;
    Value value = compute(node);
    const bool is_new =
        node.kind != Op::kVariable && node.kind != Op::kAttribute && node.kind != Op::kSubscript;
    spend(1 + (is_new ? value.bytes() / kBytesPerStep : 0));
    return value;
  }

  Arguments arguments_of(const Node& node, size_t first) {
    Arguments arguments;
    for (size_t i = first; i < node.parts.size(); ++i) {
      const Node& part = node.parts[i];
      if (part.kind == Op::kKeyword) {
        arguments.named.emplace_back(part.name, evaluate(part.parts[0]));
      } else {
        arguments.positional.push_back(evaluate(part));
      }
    }
    line_ = node.line;
    return arguments;
  }

  Value compute(const Node& node) {
    switch (node.kind) {
      case Op::kLiteral: return node.value;
      case Op::kVariable: return look_up(node.name);
      case Op::kList: return Value::list(arguments_of(node, 0).positional);
      case Op::kDict: return make_dict(arguments_of(node, 0).positional);
      case Op::kCall: return call_function(node.name, arguments_of(node, 0));
      case Op::kCapture: return capture(node.parts[0]);
      default: return compute_on(evaluate(node.parts[0]), node);
    }
  }

  Value compute_on(const Value& subject, const Node& node) {
    if (node.kind == Op::kNot) return Value::boolean(!subject.is_true());
    if (node.kind == Op::kAttribute) return attribute_of(subject, node.name);
    if (node.kind == Op::kChoice) return evaluate(node.parts[subject.is_true() ? 1 : 2]);
    if (node.kind == Op::kBinary && (node.name == "and" || node.name == "or")) {
      return subject.is_true() == (node.name == "or") ? subject : evaluate(node.parts[1]);
    }
    const Arguments arguments = arguments_of(node, 1);
    const Value::Items& others = arguments.positional;
    switch (node.kind) {
      case Op::kBinary: return apply_operator(node.name, subject, others[0]);
      case Op::kSubscript: return subscript_of(subject, others[0]);
      case Op::kSlice: return slice_of(subject, others[0], others[1], others[2]);
      case Op::kMethod: return call_method(node.name, subject, arguments);
      case Op::kFilter: return call_filter(node.name, subject, arguments);
      default: return Value::boolean(call_test(node.name, subject, arguments));
    }
  }

  static Value make_dict(const Value::Items& keys_and_values) {
    Value::Fields fields;
    for (size_t i = 0; i < keys_and_values.size(); i += 2) {
      const std::string& key = keys_and_values[i].text();
      for (const auto& field : fields) {
        if (field.first == key) throw Error("an object has the key `{}` twice", key);
      }
      fields.emplace_back(key, keys_and_values[i + 1]);
    }
    return Value::dict(std::move(fields));
  }

  Value capture(const Node& block) {
    Rendering outer = std::exchange(out_, {});
    run_whole(block);
    if (!out_.generations.empty())
      throw Error("propane cannot follow a generation into a variable");
    return Value::string(std::exchange(out_, std::move(outer)).text);
  }

  Value::Fields variables_;  // The last of a name is the one that counts.
  Rendering out_;
  int line_ = 1;
  int64_t steps_ = 0;
};

}  // namespace

Rendering render(const Node& root, Value::Fields variables) {
  return Renderer(std::move(variables)).run(root);
}

}  // namespace propane::text::jinja
