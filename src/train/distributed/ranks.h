// The processes that train one model together.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace propane::mpi {
struct Module;
}

namespace propane::train {

// All ranks make the same calls in the same order. Every call but sum() starts with a meeting of
// one fixed form, so a rank that has failed can answer whichever call the others are in: they then
// throw its Error or DeviceError, and nobody is left waiting.
class Ranks {
 public:
  Ranks() = default;  // This process is the only rank.
  // Joins mpirun's ranks, or else stays alone without starting MPI. Call it once in a process.
  static Ranks join();
  ~Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool leads() const { return rank_ == 0; }

  // Runs `work`, which makes the calls below. If it throws on any rank, this throws on all.
  void together(const std::function<void()>& work);

  // Returns every rank's value, in order.
  template <class T>
  std::vector<T> gather(const T& mine) {
    static_assert(std::is_trivially_copyable_v<T> && sizeof(T) <= sizeof(Note::value));
    Note note;
    std::memcpy(note.value.data(), &mine, sizeof(T));
    std::vector<T> all;
    for (const Note& other : meet(note)) {
      std::memcpy(static_cast<void*>(&all.emplace_back()), other.value.data(), sizeof(T));
    }
    return all;
  }
  std::vector<std::string> gather_text(const std::string& mine);
  bool any(bool mine);
  // Rank 0 is the sender.
  void broadcast(std::span<std::byte> data);
  // Sums in place, from any one thread. It has no meeting, so every rank must get here.
  void sum(std::span<float> values) const;

 private:
  enum class Failure : int32_t { kNone, kError, kDeviceError, kBug };
  struct Note {
    Failure failure = Failure::kNone;
    uint32_t message_bytes = 0;
    std::array<std::byte, 120> value{};
  };

  Ranks(const mpi::Module& mpi, int rank, int size) : mpi_(&mpi), rank_(rank), size_(size) {}
  std::vector<Note> meet(const Note& mine, std::string message = {});
  void announce(Failure failure, const std::string& message);

  const mpi::Module* mpi_ = nullptr;
  int rank_ = 0;
  int size_ = 1;
  bool failed_ = false;  // If it is true, every rank knows of the failure.
};

}  // namespace propane::train
