// Puts the errors of the lower layers, which know no flags, into the user's words.
#pragma once

#include <exception>
#include <functional>
#include <string>

namespace propane::commands {

// A Refusal reads "[subject: ]cause; use A, B, or C". A file system's error gains a remedy, and any
// other keeps its message.
std::string message_of(const std::exception& error);

// Runs `work`, and throws a Refusal or a file system's error as an Error with that message.
void with_wording(const std::function<void()>& work);

}  // namespace propane::commands
