// Any file is either refused with an Error, or gives a tokenizer whose cuts change no id. The input
// is a tokenizer.json, then a zero byte and a text.
#include "text/tokenizer.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "text/utf8.h"

namespace {

using propane::text::Tokenizer;

void check_text(const Tokenizer& tokenizer, std::string_view text) {
  const auto [ids, offsets] = tokenizer.encode_with_offsets(text);
  PROPANE_CHECK(offsets.size() == ids.size() && std::ranges::is_sorted(offsets) &&
                    (offsets.empty() || offsets.back() < text.size()),
                "the offsets are out of order");
  for (const int32_t id : ids) {
    PROPANE_CHECK(id >= 0 && id < tokenizer.size(), "id {} of {}", id, tokenizer.size());
    (void)tokenizer.decode(id);
    (void)tokenizer.decode_first(id);
  }

  std::vector<int32_t> again;
  for (bool is_rest = false; !text.empty(); is_rest = true) {
    const std::string_view part = text.substr(0, tokenizer.next_cut(text, 0));
    const auto more = is_rest ? tokenizer.encode_rest(part) : tokenizer.encode(part);
    again.insert(again.end(), more.begin(), more.end());
    text.remove_prefix(part.size());
  }
  PROPANE_CHECK(again == ids, "a cut changes the ids");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const size_t end = std::min(input.find('\0'), size);
  try {
    const auto tokenizer = propane::text::parse_tokenizer(input.substr(0, end), "input");
    const std::string_view text = input.substr(std::min(end + 1, size));
    check_text(*tokenizer, propane::text::Utf8Stream().push(text));
  } catch (const propane::Error&) {
    return 0;
  }
  return 0;
}
