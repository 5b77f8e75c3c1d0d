// A conversation, in the form in which a chat template reads it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "text/jinja/render.h"

namespace propane::text {

struct Chat {
  jinja::Value::Items messages;
  jinja::Value::Fields variables;  // The tools are one such variable.
};

inline jinja::Value make_message(std::string role, std::string content) {
  using jinja::Value;
  return Value::dict(
      {{"role", Value::string(std::move(role))}, {"content", Value::string(std::move(content))}});
}

// Stands for a message's content, to show what a template writes around it. The character is for
// private use, and so in no template.
inline constexpr std::string_view kProbe = "\uE000";

// Renders a chat, with or without the generation prompt. Gives nothing if the template refuses it.
using TryRender = std::function<std::optional<jinja::Rendering>(const Chat& chat, bool prompt)>;

}  // namespace propane::text
