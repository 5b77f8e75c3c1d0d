#include "train/distributed/ranks.h"

#include <algorithm>
#include <new>
#include <stdexcept>

#include "base/error.h"
#include "train/distributed/launcher.h"

namespace propane::train {

Ranks Ranks::join() {
  const Launch launch = Launch::read();
  if (launch.ranks == 1) return {};
  const mpi::Module& mpi = load_mpi(launch);
  int rank = 0;
  int size = 0;
  if (!mpi.join(&rank, &size)) {
    throw Error("this MPI allows no calls from a second thread; build propane with Open MPI");
  }
  if (size != launch.ranks.value_or(size)) {
    mpi.leave();
    throw Error(
        "started as {} ranks, but MPI finds {}; use the mpirun of the MPI that this propane was "
        "built with",
        *launch.ranks, size);
  }
  return {mpi, rank, size};
}

Ranks::~Ranks() {
  if (mpi_ != nullptr) mpi_->leave();
}

void Ranks::together(const std::function<void()>& work) {
  try {
    work();
    meet({});
  } catch (const Error& error) {
    announce(Failure::kError, error.what());
    throw;
  } catch (const std::bad_alloc&) {
    announce(Failure::kError, kOutOfMemory);
    throw;
  } catch (const DeviceError& error) {
    announce(Failure::kDeviceError, error.what());
    throw;
  } catch (const std::exception& error) {
    announce(Failure::kBug, error.what());
    throw;
  }
}

void Ranks::announce(Failure failure, const std::string& message) {
  if (!failed_) meet({failure, static_cast<uint32_t>(message.size())}, message);
}

std::vector<Ranks::Note> Ranks::meet(const Note& mine, std::string message) {
  std::vector<Note> notes(size_, mine);
  if (mpi_ == nullptr) return notes;
  PROPANE_CHECK(!failed_, "the ranks cannot meet again after a failure");
  mpi_->gather(&mine, notes.data(), sizeof(Note));
  const auto first =
      std::ranges::find_if(notes, [](const Note& note) { return note.failure != Failure::kNone; });
  if (first == notes.end()) return notes;

  failed_ = true;
  const auto culprit = static_cast<int>(first - notes.begin());
  message.resize(first->message_bytes);
  mpi_->broadcast(message.data(), message.size(), culprit);
  if (mine.failure != Failure::kNone) return notes;  // It has an exception of its own.
  message = fmt::format("rank {}: {}", culprit, message);
  if (first->failure == Failure::kError) throw Error("{}", message);
  if (first->failure == Failure::kDeviceError) throw DeviceError("{}", message);
  throw std::logic_error(message);
}

std::vector<std::string> Ranks::gather_text(const std::string& mine) {
  const std::vector<size_t> sizes = gather(mine.size());
  std::vector<std::string> texts(size_, mine);
  for (int from = 0; mpi_ != nullptr && from < size_; ++from) {
    texts[from].resize(sizes[from]);
    mpi_->broadcast(texts[from].data(), sizes[from], from);
  }
  return texts;
}

bool Ranks::any(bool mine) { return std::ranges::max(gather(mine ? 1 : 0)) != 0; }

void Ranks::broadcast(std::span<std::byte> data) {
  const size_t sent = gather(data.size())[0];
  PROPANE_CHECK(!any(sent != data.size()), "the ranks expect broadcasts of different sizes");
  if (mpi_ != nullptr) mpi_->broadcast(data.data(), data.size(), 0);
}

void Ranks::sum(std::span<float> values) const {
  if (mpi_ != nullptr) mpi_->sum(values.data(), static_cast<int>(values.size()));
}

}  // namespace propane::train
