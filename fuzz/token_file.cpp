// Any file is either refused, or gives ids that all lie inside it: as a user's token file, and as
// a file of the token cache.
#include "data/token_file.h"

#include <cstdint>

#include "base/error.h"
#include "data/token_cache.h"
#include "scratch_file.h"

namespace {

// The sanitizer cannot see a read that runs past a mapped file's end but stays in its page.
void check_inside(const propane::data::Tokens& tokens, size_t file_size) {
  PROPANE_CHECK(2 * static_cast<size_t>(tokens.size()) <= file_size, "{} ids in {} bytes",
                tokens.size(), file_size);
  tokens.for_each_piece([](int64_t /*first*/, std::span<const int32_t> /*ids*/) {});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace propane;
  const auto path = fuzz::scratch_file("tokens.bin", {reinterpret_cast<const char*>(data), size});
  for (const size_t id_bytes : {2, 4}) {
    if (const auto tokens = data::read_cached_tokens(path, 0, id_bytes))
      check_inside(*tokens, size);
  }
  fuzz::unless_refused([&] { check_inside(data::read_token_file(path, 100'000), size); });
  return 0;
}
