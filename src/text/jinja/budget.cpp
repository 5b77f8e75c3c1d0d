#include "text/jinja/budget.h"

#include "base/error.h"

namespace propane::text::jinja {
namespace {

constexpr int64_t kMaxHeldBytes = 2 * kMaxValueBytes;

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget(int64_t steps) : max_steps_(steps) { current = this; }

Budget::~Budget() {
  current = nullptr;
  for (const auto& action : last_actions_) action();
}

void Budget::spend(size_t steps) {
  if (current == nullptr) return;
  current->steps_ += static_cast<int64_t>(steps);
  if (current->steps_ > current->max_steps_) {
    throw Error("it runs for too long, past {} million steps", current->max_steps_ / 1'000'000);
  }
}

void Budget::allocate(size_t bytes) {
  if (current == nullptr) return;
  current->bytes_ += static_cast<int64_t>(bytes);
  if (current->bytes_ > kMaxHeldBytes) throw Error("it holds more than 512 MiB");
  spend(1 + bytes / kBytesPerStep);
}

void Budget::release(size_t bytes) noexcept {
  if (current != nullptr) current->bytes_ -= static_cast<int64_t>(bytes);
}

void Budget::run_at_end(std::function<void()> action) {
  allocate(2 * sizeof action);
  if (current != nullptr) current->last_actions_.push_back(std::move(action));
}

void check_size(size_t bytes, size_t count) {
  if (count > 0 && bytes > kMaxValueBytes / count) throw Error("a value is larger than 256 MiB");
}

}  // namespace propane::text::jinja
