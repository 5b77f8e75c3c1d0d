// cpp-httplib binds the port, and parses and writes HTTP. The connections are ours, since Debian's
// 0.11.4 limits neither headers nor chunked bodies, and cannot tell a handler that its client has
// left. Nor does 0.43 limit a request's time, or survive an accept() that a client aborted.
#include "tools/serve/http_server.h"

#include <fcntl.h>
#include <httplib.h>
#include <poll.h>

#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/text_input.h"
#include "tools/serve/connection.h"

namespace propane::tools::serve {
namespace {

constexpr int64_t kMostHeadBytes = 64 << 10;
constexpr int64_t kMostBodyBytes = 4 << 20;
constexpr std::chrono::seconds kHeadTime{10};
constexpr std::chrono::seconds kBodyTime{60};

// It has the members of each version's Stream, so none can be marked as an override.
// NOLINTBEGIN(modernize-use-override)
struct ConnectionStream final : httplib::Stream {
  explicit ConnectionStream(Connection& client) : connection(client) {}

  ssize_t read(char* into, size_t size) { return connection.read({into, size}); }
  ssize_t write(const char* bytes, size_t size) { return connection.write({bytes, size}); }
  socket_t socket() const { return connection.socket(); }
  // Reads and writes do their own waiting.
  bool is_readable() const { return true; }
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  time_t duration() const { return 0; }

  Connection& connection;
};
// NOLINTEND(modernize-use-override)

struct Exchange {
  Connection connection;
  HttpRequest request;
};

// cpp-httplib passes no context to a handler, but calls it on the connection's thread.
thread_local Exchange* current = nullptr;

// Takes the request over, and leaves cpp-httplib nothing to act on: no path to match, no form to
// parse, and no range or compression for the response.
void take_request(httplib::Request& theirs) {
  HttpRequest& ours = current->request;
  ours.method = theirs.method;
  ours.path = std::exchange(theirs.path, "/");
  for (const auto& [name, value] : theirs.headers) {
    std::string& joined = ours.headers[ascii_lower(name)];
    joined += (joined.empty() ? "" : ", ") + value;
  }
  ours.is_over = [&connection = current->connection] { return connection.is_over(); };
  theirs.ranges.clear();
  for (const char* name : {"Content-Type", "Accept-Encoding"}) theirs.headers.erase(name);
}

std::string read_body(Exchange& exchange, const httplib::ContentReader& reader) {
  const HttpRequest& request = exchange.request;
  const std::string encoding = ascii_lower(request.header("content-encoding"));
  if (!encoding.empty() && encoding != "identity") {
    throw ApiError(Status::kUnsupportedMediaType, "the body is compressed; send it as it is");
  }
  const std::string length = request.header("content-length");
  if (length.empty() && ascii_lower(request.header("transfer-encoding")) != "chunked") {
    throw ApiError(Status::kLengthRequired,
                   "the body has no length; send JSON with Content-Length");
  }
  std::string body;
  bool fits = std::strtoull(length.c_str(), nullptr, 10) <= kMostBodyBytes;
  exchange.connection.allow(2 * kMostBodyBytes, kBodyTime);  // Chunks have headers too.
  const auto append = [&](const char* bytes, size_t size) {
    return fits = std::ssize(body.append(bytes, size)) <= kMostBodyBytes;
  };
  if (fits && reader(append)) return body;
  if (!fits || exchange.connection.is_past_its_bytes()) {
    throw ApiError(Status::kContentTooLarge,
                   fmt::format("the body is over {} MiB; send less", kMostBodyBytes >> 20));
  }
  throw ApiError(Status::kBadRequest,
                 fmt::format("the body is cut short, or took over {} seconds", kBodyTime.count()));
}

void set_error(httplib::Response& response, const ApiError& error) {
  response.status = static_cast<int>(error.status);
  if (error.status == Status::kUnauthorized) response.set_header("WWW-Authenticate", "Bearer");
  if (error.status == Status::kMethodNotAllowed) {
    response.set_header("Allow", current->request.method == "POST" ? "GET, HEAD" : "POST");
  }
  response.set_content(error.json(), "application/json");
}

// Gives the shape of OpenAI's errors to those that cpp-httplib finds before any handler runs.
void word_error(const httplib::Request& /*request*/, httplib::Response& response) {
  if (!response.body.empty()) return;
  set_error(response, {static_cast<Status>(response.status),
                       fmt::format("the request is not valid HTTP, or its headers are too long, or "
                                   "took over {} seconds",
                                   kHeadTime.count())});
}

void set_stream(httplib::Response& response, std::function<void(const SendEvent&)> stream) {
  response.set_header("Cache-Control", "no-cache");
  response.set_chunked_content_provider(
      "text/event-stream", [stream = std::move(stream)](size_t, httplib::DataSink& sink) {
        const SendEvent send = [&](const std::string& data) {
          const std::string event = "data: " + data + "\n\n";
          return sink.write(event.data(), event.size());
        };
        try {
          stream(send);
        } catch (const ApiError& error) {
          send(error.json());
        }
        sink.done();
        return true;
      });
}

void respond(const HttpHandler& handler, httplib::Response& response) {
  try {
    HttpResponse made = handler(current->request);
    response.status = static_cast<int>(Status::kOk);
    if (made.stream) return set_stream(response, std::move(made.stream));
    response.set_content(made.json, "application/json");
  } catch (const ApiError& error) {
    set_error(response, error);
  } catch (const std::exception& error) {
    set_error(response, {Status::kInternalError, error.what()});
  }
}

}  // namespace

class HttpServer::Listener : httplib::Server {
 public:
  Listener() {
    // The default is SO_REUSEPORT, with which a second server would silently share the port.
    set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    set_error_handler(Handler(word_error));
  }

  ~Listener() override {
    stopping_ = true;
    for (std::thread& thread : threads_) thread.join();
    if (svr_sock_ != INVALID_SOCKET) close(svr_sock_);
  }

  int open(const std::string& host, int port) {
    errno = 0;
    const int taken = port == 0 ? bind_to_any_port(host) : bind_to_port(host, port) ? port : -1;
    if (taken < 0 && (errno == EADDRINUSE || errno == EACCES)) {
      throw Error("--port {}: {}; choose another, or 0 for any free one", port,
                  std::strerror(errno));
    }
    if (taken < 0) throw Error("--host {}: is not an address of this machine; give one", host);
    ::listen(svr_sock_, SOMAXCONN);  // cpp-httplib's queue of 5 would drop a burst of clients.
    fcntl(svr_sock_, F_SETFL, O_NONBLOCK);
    return taken;
  }

  void start(int64_t connections, HttpHandler handler) {
    handler_ = std::move(handler);
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (request.method == "POST") return HandlerResponse::Unhandled;
      respond(handler_, response);
      return HandlerResponse::Handled;
    });
    Post("/", [this](const httplib::Request& /*request*/, httplib::Response& response,
                     const httplib::ContentReader& reader) {
      current->request.read_body = [&] { return read_body(*current, reader); };
      respond(handler_, response);
    });
    while (std::ssize(threads_) < connections) {
      threads_.emplace_back([this] {
        for (int socket = 0; (socket = next_client()) >= 0;) answer(socket);
      });
    }
  }

 private:
  // Returns -1 once the server is stopping.
  int next_client() {
    const std::lock_guard lock(accepting_);
    while (!stopping_) {
      if (!is_ready(svr_sock_, POLLIN)) continue;
      if (const int socket = accept(svr_sock_, nullptr, nullptr); socket >= 0) return socket;
      std::this_thread::sleep_for(kPollInterval);  // Descriptors may have run out for now.
    }
    return -1;
  }

  // There is no keep-alive, so a body that was left unread is never taken for the next request.
  void answer(int socket) {
    Exchange exchange{.connection = Connection(socket, stopping_)};
    exchange.connection.allow(kMostHeadBytes, kHeadTime);
    ConnectionStream stream(exchange.connection);
    current = &exchange;
    try {
      process(*this, stream);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): Only this client is lost.
    }
    current = nullptr;
  }

  // Later versions take the two ends' addresses here, and not from the stream.
  template <class Self>
  static void process(Self& self, httplib::Stream& stream) {
    bool closed = false;
    if constexpr (requires { self.process_request(stream, true, closed, take_request); }) {
      self.process_request(stream, /*close_connection=*/true, closed, take_request);
    } else {
      self.process_request(stream, "", 0, "", 0, /*close_connection=*/true, closed, take_request);
    }
  }

  HttpHandler handler_;
  std::atomic<bool> stopping_ = false;
  std::mutex accepting_;
  std::vector<std::thread> threads_;
};

std::string HttpRequest::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpServer::HttpServer(const std::string& host, int port)
    : listener_(std::make_unique<Listener>()), port_(listener_->open(host, port)) {}

HttpServer::~HttpServer() = default;

void HttpServer::start(int64_t connections, HttpHandler handler) {
  listener_->start(connections, std::move(handler));
}

}  // namespace propane::tools::serve
