// Ends a stream of text where it first spells one of some texts.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace propane::text {

class StopTexts {
 public:
  // None may be empty. If they and the pieces are whole characters, so is what comes out.
  explicit StopTexts(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // Holds back what may yet turn out to be a stop. Gives nothing of a stop, or after one.
  std::string push(std::string_view piece);
  std::string finish() { return std::exchange(held_, ""); }
  [[nodiscard]] bool stopped() const { return stopped_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace propane::text
