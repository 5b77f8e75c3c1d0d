// Any file is either refused with an Error, or holds a state that survives being saved again.
#include "train/checkpoint.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "base/checksum.h"

namespace {

using namespace propane;

struct Run {
  Run() {
    recipe.fixed = {{"seed", 1}, {"lora-targets", std::vector<std::string>{"q_proj"}}};
    recipe.adjustable["lr"] = 0.5;
  }

  [[nodiscard]] std::vector<std::byte> print() const {
    std::vector<std::byte> file;
    train::print_checkpoint(
        recipe, state, [&](Bytes piece) { file.insert(file.end(), piece.begin(), piece.end()); });
    return file;
  }

  train::Recipe recipe{.config = {.vocab_size = 8,
                                  .dim = 4,
                                  .hidden = 4,
                                  .layers = 1,
                                  .heads = 2,
                                  .kv_heads = 1,
                                  .head_dim = 2}};
  train::State state{{{"g", {2}, 0}, {"m", {1, 2}, 2}}};
};

void check(Bytes file) {
  Run run, again;
  try {
    train::parse_checkpoint(file, "fuzz", run.recipe, run.state);
  } catch (const Error&) {
    return;
  }
  const std::vector<std::byte> saved = run.print();
  train::parse_checkpoint(saved, "saved", again.recipe, again.state);
  PROPANE_CHECK(again.print() == saved, "a state changes when it is saved again");
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// Starts from a whole checkpoint wherever there is none to speak of.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned /*seed*/) {
  if (size >= 32) return LLVMFuzzerMutate(data, size, max_size);
  Run run;
  run.state.progress = {.step = 7, .loss = 2.5, .loss_scale = train::LossScale{1024, 5}};
  const std::vector<std::byte> whole = run.print();
  size = std::min(whole.size(), max_size);
  std::memcpy(data, whole.data(), size);
  return size;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Bytes file = std::as_bytes(std::span(data, size));
  check(file);
  if (size < sizeof(uint64_t)) return 0;
  // No mutation would get past the checksum by itself.
  std::vector<std::byte> sealed(file.begin(), file.end());
  const size_t body = size - sizeof(uint64_t);
  const uint64_t checksum = Checksum().add(file.first(body)).value();
  std::memcpy(&sealed[body], &checksum, sizeof(checksum));
  check(sealed);
  return 0;
}
