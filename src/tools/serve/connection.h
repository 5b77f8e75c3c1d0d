// A client's socket, with limits on how much it may send and how long it may take.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <span>
#include <string_view>

namespace propane::tools::serve {

// A thread that waits looks this often at whether the server is stopping, or its client has left.
inline constexpr std::chrono::milliseconds kPollInterval{100};

// Waits for up to kPollInterval. `event` is POLLIN or POLLOUT.
bool is_ready(int socket, short event);

class Connection {
 public:
  // Takes over `socket`. Once `stopping` is true, nothing waits for the client.
  Connection(int socket, const std::atomic<bool>& stopping);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // From now on, reads fail past so many bytes, or after so much time.
  void allow(int64_t bytes, std::chrono::seconds time);
  // Each returns how many bytes it moved, or -1 on failure. A read gives 0 at the end.
  int64_t read(std::span<char> into);
  int64_t write(std::string_view bytes);

  // Tells whether the client has left or the server is stopping. The request must have been read.
  bool is_over();
  [[nodiscard]] bool is_past_its_bytes() const { return allowed_bytes_ <= 0; }
  [[nodiscard]] int socket() const { return socket_; }

 private:
  using Clock = std::chrono::steady_clock;

  template <class Call>
  int64_t when_ready(short event, Clock::time_point deadline, const Call& call);
  int64_t receive();

  int socket_;
  const std::atomic<bool>& stopping_;
  int64_t allowed_bytes_ = 0;
  Clock::time_point deadline_;
  std::array<char, 16384> buffer_{};
  std::string_view unread_;  // It lies in `buffer_`.
};

}  // namespace propane::tools::serve
