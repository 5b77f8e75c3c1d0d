// Requests to the hub. The access token goes to the endpoint's own scheme, host and port alone.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "formats/hub/settings.h"

namespace propane::formats::hub {

struct Response {
  int status = 0;
  std::map<std::string, std::string> headers;  // With names in lower case.
  std::string failure;                         // Why there was no whole answer, or empty.

  [[nodiscard]] std::string header(const std::string& name) const;
  // Whether asking again later may help.
  [[nodiscard]] bool is_passing_fault() const {
    return !failure.empty() || status == 408 || status == 429 || status >= 500;
  }
  [[nodiscard]] std::string problem() const;
};

class Client {
 public:
  // Gets the status, 200 or 206, and the next piece of the body. It may throw.
  using Sink = std::function<void(int, std::string_view)>;

  explicit Client(Settings settings);

  // Stops at a redirect to a file store, which describes the file better than the store does.
  Response head(const std::string& path);
  // Asks for the bytes from `offset` on.
  Response get(const std::string& path, int64_t offset, const Sink& sink);

  // The endpoint with no password, for messages.
  [[nodiscard]] const std::string& origin() const { return origin_; }

 private:
  Response follow(const std::string& path, int64_t offset, const Sink* sink);
  Response send(const std::string& url, int64_t offset, const Sink* sink);

  Settings settings_;
  std::string origin_;
  std::shared_ptr<void> curl_;  // Keeps connections open from one request to the next.
};

}  // namespace propane::formats::hub
