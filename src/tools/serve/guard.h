// Decides who may use the server.
#pragma once

#include <string>

#include "tools/serve/http_server.h"

namespace propane::tools::serve {

inline constexpr const char* kKeyVariable = "PROPANE_API_KEY";

class Guard {
 public:
  // `key` may be empty if `host` is a loopback address. Throws Error, which never holds the key.
  Guard(const std::string& host, std::string key);

  // Both throw ApiError. On loopback, the first refuses what a web page would send.
  void check_source(const HttpRequest& request) const;
  void check_key(const HttpRequest& request) const;

 private:
  bool is_loopback_;
  std::string key_;
};

}  // namespace propane::tools::serve
