// Finds what a template leaves out of a chat, which Jinja lets it do without a word.
#pragma once

#include <string>

#include "text/chat.h"

namespace propane::text {

// Names the first tool call, tool or content that the template drops, such as "the tools". It is
// empty if there is none, and absent if the template refuses the chat.
std::optional<std::string> find_omission(const Chat& chat, const TryRender& render);

// Templates differ in whether they take content as a list of parts, and a message with none. This
// gives the chat as it is where the template takes it so, and otherwise with strings for content.
Chat fit_content(Chat chat, const TryRender& render);

}  // namespace propane::text
