// A template as a tree.
#pragma once

#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace propane::text::jinja {

struct Node {
  // The comments list what `parts` holds for each kind.
  enum class Kind {
    kLiteral,
    kVariable,
    kList,
    kTuple,
    kDict,       // Key, value, key, value...
    kSubscript,  // Object, key.
    kAttribute,  // Object.
    kSlice,      // Object, start, stop, step.
    kNot,
    kBinary,      // Left, right.
    kComparison,  // Left, then a keyword for each operator, with its right side.
    kChoice,      // Condition, then, else.
    kCall,        // What is called, then the arguments. So too for the next two.
    kFilter,
    kTest,
    kKeyword,  // A named argument and its value, or a parameter and any default. Or * or **.
    kCapture,  // A block, whose output is the value.
    kMacro,    // Parameters, then a block. `value` says whether it reads varargs, and kwargs.
    // Statements.
    kBlock,
    kPrint,
    kIf,          // Condition, block, condition, block..., else.
    kFor,         // Target, items, condition, body, else. `value` says whether it is recursive.
    kSet,         // A variable, an attribute or a tuple of them; value.
    kWith,        // A tuple of targets, a tuple of values, a block.
    kGeneration,  // A block: transformers' mark around what the assistant says.
    kBreak,
    kContinue,
  };

  Kind kind;
  int line = 0;
  std::string name;
  Value value;
  std::vector<Node> parts;
  int height = 0;  // It is bounded, since the tree is walked by recursion.
};

// Throws Error, starting with "line N: ", for syntax that is wrong or that propane does not have.
Node parse_template(std::string source);

bool mentions_variable(const Node& node, std::string_view name);

}  // namespace propane::text::jinja
