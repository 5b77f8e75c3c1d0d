// HTTP, by cpp-httplib: one request on each connection, and a fixed number of connections.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "tools/serve/api_error.h"

namespace propane::tools::serve {

struct HttpRequest {
  std::string method;
  std::string path;
  std::map<std::string, std::string> headers;  // Names are in lower case. Commas join repeats.
  // Only a POST has a body. It is read on demand, so a refusal costs no memory. Throws ApiError.
  std::function<std::string()> read_body;
  std::function<bool()> is_over;  // It tells whether the client has left or the server is stopping.

  // Returns an empty string if there is no such header.
  [[nodiscard]] std::string header(const std::string& name) const;
};

// Sends one server-sent event, and returns whether it could.
using SendEvent = std::function<bool(const std::string& data)>;

struct HttpResponse {
  std::string json;
  // If it is set, it makes the body instead. An ApiError that it throws becomes the last event.
  std::function<void(const SendEvent&)> stream;
};

// It runs on many threads, and throws ApiError. The request outlives the response's stream.
using HttpHandler = std::function<HttpResponse(const HttpRequest&)>;

class HttpServer {
 public:
  // Takes the port, or any free one for 0. Clients wait until start(). Throws Error.
  HttpServer(const std::string& host, int port);
  // Waits for the handlers, which find that their requests are over.
  ~HttpServer();

  // Answers so many clients at once. Any others wait in the system's queue.
  void start(int64_t connections, HttpHandler handler);
  [[nodiscard]] int port() const { return port_; }

 private:
  class Listener;

  std::unique_ptr<Listener> listener_;
  int port_;
};

}  // namespace propane::tools::serve
