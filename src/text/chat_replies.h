// Finds the assistant's replies in the text of a chat, in time that is linear in its turns.
#pragma once

#include "text/chat.h"

namespace propane::text {

// Says where an assistant's message lies in the text of its chat. It may lie in several pieces.
struct Reply {
  size_t message;
  jinja::Span span;
};

// Replies come in text order. Throws Error, with just the cause, if the template hides one.
std::vector<Reply> locate_replies(const Chat& chat, const jinja::Rendering& whole,
                                  const TryRender& render);

}  // namespace propane::text
