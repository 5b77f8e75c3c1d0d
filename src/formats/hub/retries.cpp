#include "formats/hub/retries.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

namespace propane::formats::hub {
namespace {

constexpr int kMaxRetries = 5;
constexpr int kLongestBackoffSeconds = 8;
constexpr unsigned kLongestWaitSeconds = 3600;  // Beyond it, an error serves the user better.

// Reads `RateLimit: "resolvers";r=0;t=55`, or else `Retry-After: 55`.
std::optional<unsigned> seconds_asked(const Response& response) {
  unsigned seconds = 0;
  const auto has = [&](const char* header, const char* pattern) {
    return std::sscanf(response.header(header).c_str(), pattern, &seconds) == 1;
  };
  if ((response.status == 429 && has("ratelimit", R"( "%*[^"]" ; r = 0 ; t = %9u)")) ||
      has("retry-after", "%9u")) {
    return seconds;
  }
  return std::nullopt;
}

}  // namespace

bool Retries::wait_after(const Response& response, bool backs_off) {
  const std::optional<unsigned> asked = seconds_asked(response);
  if (!response.is_passing_fault() || count_ == kMaxRetries || asked > kLongestWaitSeconds) {
    return false;
  }
  const int usual = backs_off ? std::min(1 << count_, kLongestBackoffSeconds) : 1;
  const int seconds = asked ? static_cast<int>(*asked) + 1 : usual;  // The server rounds down.
  ++count_;
  notify_(fmt::format("{}: {}; asking again in {} s ({} of {})", name_, response.problem(), seconds,
                      count_, kMaxRetries));
  std::this_thread::sleep_for(std::chrono::seconds(seconds));
  return true;
}

}  // namespace propane::formats::hub
