#include "tools/serve/guard.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>

#include "base/error.h"
#include "base/text_input.h"

namespace propane::tools::serve {
namespace {

// No name is looked up, since whoever owns a name can point it at 127.0.0.1.
bool is_loopback(const std::string& host) {
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, host.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return host == "localhost";
}

struct Authority {
  std::string host;
  std::string port;
};

// Splits "localhost:8000" or "[::1]:8000". The port may be absent.
Authority split(const std::string& text) {
  const size_t colon = text.ends_with(']') ? std::string::npos : text.rfind(':');
  std::string host = ascii_lower(text.substr(0, colon));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {host, colon == std::string::npos ? "" : text.substr(colon + 1)};
}

// Its time depends only on the length of `given`.
bool is_key(std::string_view given, std::string_view key) {
  volatile size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

}  // namespace

Guard::Guard(const std::string& host, std::string key)
    : is_loopback_(is_loopback(host)), key_(std::move(key)) {
  if (!is_loopback_ && key_.empty()) {
    throw Error("--host {}: is not a loopback address, so it needs a key; add --api-key, or set {}",
                host, kKeyVariable);
  }
  // cpp-httplib 0.11.4 decodes a header's percent signs.
  if (std::ranges::any_of(key_, [](char c) { return c <= ' ' || c > '~' || c == '%'; })) {
    throw Error("--api-key or {}: cannot be sent in a header; use ASCII, with no space or %",
                kKeyVariable);
  }
}

// A page that has pointed its own name at this machine sends that name as the Host. Any other page
// sends its Origin. The Host's port is free, since a tunnel may change it.
void Guard::check_source(const HttpRequest& request) const {
  if (!is_loopback_) return;
  const Authority host = split(request.header("host"));
  if (!is_loopback(host.host)) {
    throw ApiError(Status::kForbidden, "the Host is not this machine; use localhost or 127.0.0.1");
  }
  const std::string origin = request.header("origin");
  if (origin.empty()) return;
  constexpr std::string_view kScheme = "http://";
  const Authority page = split(origin.starts_with(kScheme) ? origin.substr(kScheme.size()) : "");
  if (!is_loopback(page.host) || page.port != host.port) {
    throw ApiError(Status::kForbidden, "the Origin is another site, which may not use this server");
  }
}

void Guard::check_key(const HttpRequest& request) const {
  if (key_.empty()) return;
  constexpr std::string_view kScheme = "bearer ";
  const std::string given = request.header("authorization");
  if (ascii_lower(given.substr(0, kScheme.size())) != kScheme ||
      !is_key(std::string_view(given).substr(kScheme.size()), key_)) {
    throw ApiError(Status::kUnauthorized,
                   "the API key is missing or wrong; send it as `Authorization: Bearer KEY`",
                   "invalid_api_key");
  }
}

}  // namespace propane::tools::serve
