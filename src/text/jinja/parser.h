// A template as a tree.
#pragma once

#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace propane::text::jinja {

struct Node {
  // With what `parts` holds for each.
  enum class Kind {
    kLiteral,
    kVariable,
    kList,
    kDict,       // Key, value, key, value...
    kSubscript,  // Object, key.
    kAttribute,  // Object.
    kSlice,      // Object, start, stop, step.
    kNot,
    kBinary,  // Left, right.
    kChoice,  // Condition, then, else.
    kCall,    // Arguments. For the next three, the subject comes first.
    kMethod,
    kFilter,
    kTest,
    kKeyword,  // An argument that has a name: its value.
    // Statements.
    kBlock,
    kPrint,
    kIf,          // Condition, then, else.
    kFor,         // A list of variables, items, condition, body, else.
    kSet,         // A variable or an attribute, value.
    kCapture,     // A block, whose output is the value.
    kGeneration,  // A block: transformers' mark around what the assistant says.
    kBreak,
    kContinue,
  };

  Kind kind;
  int line = 0;
  std::string name;
  Value value;
  std::vector<Node> parts;
  int height = 0;  // Bounded, since the tree is walked by recursion.
};

// Throws Error, starting with "line N: ", for syntax that is wrong or that propane does not have.
Node parse_template(std::string source);

}  // namespace propane::text::jinja
