#include "commands/terminal/dashboard.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "commands/terminal/signals.h"
#include "monitor/dashboard/frame.h"
#include "text/printable.h"

namespace propane::commands {
namespace {

constexpr size_t kNotesShown = 3;
constexpr std::chrono::seconds kNotesLast{60};
constexpr int kSummaryRows = 22;

}  // namespace

Dashboard::Dashboard(const std::filesystem::path& folder, int fd, std::vector<std::string> printed)
    : screen_(fd), reader_(folder), notes_(std::move(printed)) {}

Dashboard::~Dashboard() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  closed_.notify_one();
  const bool is_trainers = thread_.joinable();
  if (is_trainers) thread_.join();
  try {
    // A long log may still be half read, and no summary is better than a stale one.
    if (reader_.poll() && !run().history.empty() && is_visible()) {
      monitor::RunView last = run();
      if (is_trainers) last.info.error.clear();  // It is about to be printed in full.
      const auto [columns, rows] = screen_.size();
      unprinted_ += '\n';
      for (const monitor::Line& line :
           monitor::draw_frame(last, {}, columns - 1, std::clamp(rows - 4, 2, kSummaryRows))) {
        unprinted_ += line.str(screen_.look()) + '\n';
      }
      unprinted_ += '\n';
    }
    screen_.show(unprinted_, {});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): ~Screen restores the terminal.
  }
}

bool Dashboard::refresh() {
  const bool at_end = reader_.poll();
  std::unique_lock lock(mutex_);
  const std::string persistent = std::exchange(unprinted_, "");
  if (std::chrono::steady_clock::now() - noted_ > kNotesLast) notes_.clear();
  std::vector<std::string> notes = notes_;
  lock.unlock();

  if (!at_end) notes.emplace_back("reading the log");
  if (stop_requested()) notes.emplace_back("stopping");
  // The last column stays empty: terminals differ on where the cursor goes after it.
  const auto [columns, rows] = screen_.size();
  screen_.show(persistent, monitor::draw_frame(run(), notes, columns - 1, rows));
  return at_end;
}

void Dashboard::refresh_in_background() {
  thread_ = std::thread([this] {
    for (bool closing = false; !closing;) {
      bool at_end = true;
      try {
        at_end = refresh();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): never worth the run.
      }
      std::unique_lock lock(mutex_);
      closing = closed_.wait_for(lock, at_end ? kPeriod : kPeriod.zero(), [&] { return closing_; });
    }
  });
}

void Dashboard::note(const std::string& line) {
  const std::lock_guard lock(mutex_);
  unprinted_ += text::printable(line) + '\n';
  noted_ = std::chrono::steady_clock::now();
  if (notes_.size() >= kNotesShown) notes_.erase(notes_.begin());
  notes_.push_back(line);
}

}  // namespace propane::commands
