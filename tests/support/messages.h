// Checks on what an error says.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "base/error.h"
#include "commands/wording.h"

namespace propane::test {

inline testing::AssertionResult mentions(const std::string& message, std::string_view words) {
  if (message.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << message << "\" lacks \"" << words << '"';
}

template <class Kind = Error, class Action>
testing::AssertionResult refuses(const Action& action, std::string_view words) {
  try {
    action();
  } catch (const Kind& error) {
    return mentions(commands::message_of(error), words);
  }
  return testing::AssertionFailure() << "nothing was thrown; expected \"" << words << '"';
}

}  // namespace propane::test
