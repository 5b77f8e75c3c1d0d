#include "text/stop_texts.h"

#include <algorithm>

namespace propane::text {

std::string StopTexts::push(std::string_view piece) {
  if (stopped_) return "";
  std::string text = std::exchange(held_, "").append(piece);
  size_t end = std::string::npos;
  for (const std::string& stop : stops_) end = std::min(end, text.find(stop));
  stopped_ = end != std::string::npos;
  if (stopped_) return text.substr(0, end);

  for (end = 0; end < text.size(); ++end) {
    const std::string_view rest = std::string_view(text).substr(end);
    if (std::ranges::any_of(stops_, [&](const auto& stop) { return stop.starts_with(rest); }))
      break;
  }
  held_ = text.substr(end);
  text.resize(end);
  return text;
}

}  // namespace propane::text
