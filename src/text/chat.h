// A conversation, in the form in which a chat template reads it.
#pragma once

#include <functional>
#include <optional>

#include "text/jinja/render.h"

namespace propane::text {

struct Chat {
  jinja::Value::Items messages;
  jinja::Value::Fields variables;  // The tools are one such variable.
};

// Renders a chat, with or without the generation prompt. Gives nothing if the template refuses it.
using TryRender = std::function<std::optional<jinja::Rendering>(const Chat& chat, bool prompt)>;

}  // namespace propane::text
