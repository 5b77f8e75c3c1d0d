#include "tools/serve/connection.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

namespace propane::tools::serve {
namespace {

constexpr std::chrono::seconds kWriteTime{30};
constexpr std::chrono::seconds kLingerTime{2};

bool would_block() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

bool is_ready(int socket, short event) {
  pollfd watched{.fd = socket, .events = event};
  return poll(&watched, 1, kPollInterval.count()) > 0;
}

Connection::Connection(int socket, const std::atomic<bool>& stopping)
    : socket_(socket), stopping_(stopping) {
  fcntl(socket_, F_SETFL, O_NONBLOCK);
  const int on = 1;  // A token is sent as soon as it is made.
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

// Closing a socket with unread bytes resets it, and a client that was still sending would then lose
// the response that refused it (RFC 9112, section 9.6).
Connection::~Connection() {
  shutdown(socket_, SHUT_WR);
  deadline_ = Clock::now() + kLingerTime;
  while (receive() > 0 && Clock::now() < deadline_) {
  }
  close(socket_);
}

void Connection::allow(int64_t bytes, std::chrono::seconds time) {
  allowed_bytes_ = bytes;
  deadline_ = Clock::now() + time;
}

template <class Call>
int64_t Connection::when_ready(short event, Clock::time_point deadline, const Call& call) {
  while (true) {
    if (const int64_t moved = call(); moved >= 0 || !would_block()) return moved;
    if (stopping_ || Clock::now() > deadline) return -1;
    is_ready(socket_, event);
  }
}

int64_t Connection::receive() {
  return when_ready(POLLIN, deadline_,
                    [&] { return recv(socket_, buffer_.data(), buffer_.size(), 0); });
}

int64_t Connection::read(std::span<char> into) {
  if (is_past_its_bytes()) return -1;
  if (unread_.empty()) {
    const int64_t received = receive();
    if (received <= 0) return received;
    unread_ = {buffer_.data(), static_cast<size_t>(received)};
  }
  const auto count = static_cast<int64_t>(unread_.copy(into.data(), into.size()));
  unread_.remove_prefix(count);
  allowed_bytes_ -= count;
  return count;
}

int64_t Connection::write(std::string_view bytes) {
  return when_ready(POLLOUT, Clock::now() + kWriteTime,
                    [&] { return send(socket_, bytes.data(), bytes.size(), 0); });
}

// Whatever follows the request is dropped, since the end of the stream comes behind it.
bool Connection::is_over() {
  unread_ = {};
  const int64_t received = recv(socket_, buffer_.data(), buffer_.size(), 0);
  return stopping_ || received == 0 || (received < 0 && !would_block());
}

}  // namespace propane::tools::serve
