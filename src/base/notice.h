// How the library tells the user something that is not a failure.
#pragma once

#include <functional>
#include <string>

namespace propane {

// Gets one sentence, with no line end.
using Notify = std::function<void(const std::string&)>;

inline void ignore_notice(const std::string& /*notice*/) {}

}  // namespace propane
