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
  std::map<std::string, std::string> headers;  // The names are in lower case.
  std::string failure;                         // If the answer was not whole, this says why.
  bool is_hopeless = false;                    // The failure would happen again.

  [[nodiscard]] std::string header(const std::string& name) const;
  // Tells whether asking again later may help.
  [[nodiscard]] bool is_passing_fault() const;
  [[nodiscard]] std::string problem() const;
};

class Client {
 public:
  // Gets the status, 200 or 206, and the next piece of the body. It may throw.
  using Sink = std::function<void(int, std::string_view)>;

  explicit Client(Settings settings);

  // Stops at a redirect to a file store, which describes the file better than the store does.
  Response head(const std::string& path, int timeout_s);
  // Asks for the bytes from `offset` on.
  Response get(const std::string& path, int64_t offset, const Sink& sink);

  struct Diagnosis {
    std::string cause;
    std::string remedy;
  };
  // Tells the user why a request about a model failed.
  [[nodiscard]] Diagnosis diagnose(const Response& response) const;

  [[nodiscard]] const Settings& settings() const { return settings_; }

 private:
  struct Request {
    int timeout_s = 0;
    int64_t offset = 0;
    const Sink* sink = nullptr;  // It is null for a HEAD.
  };

  Response follow(const std::string& path, const Request& request);
  Response send(const std::string& url, const Request& request);

  Settings settings_;
  std::string origin_;          // This is the endpoint with no password or path.
  std::shared_ptr<void> curl_;  // Keeps connections open from one request to the next.
};

}  // namespace propane::formats::hub
