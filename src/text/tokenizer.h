// Between text and token ids.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace propane::text {

struct Encoding {
  std::vector<int32_t> ids;
  // For each id, this is the byte at which its first character starts. The offsets never decrease.
  std::vector<size_t> offsets;
};

// The post-processor puts these ids, such as a BOS, around one text.
struct Frame {
  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

// Any number of threads may share one. Text must be valid UTF-8.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // These add no BOS or EOS. A special token that the text spells out becomes its id.
  [[nodiscard]] virtual std::vector<int32_t> encode(std::string_view text) const = 0;
  [[nodiscard]] virtual Encoding encode_with_offsets(std::string_view text) const = 0;

  // Returns the first place after `from` at which a long text can be cut, whatever follows, so that
  // encode(left) and then encode_rest(right) give the ids of the whole; or npos.
  [[nodiscard]] virtual size_t next_cut(std::string_view text, size_t from) const = 0;
  [[nodiscard]] virtual std::vector<int32_t> encode_rest(std::string_view text) const = 0;

  // Returns a token's bytes, which may be part of a character. An id with no token gives U+FFFD.
  [[nodiscard]] virtual std::string decode(int32_t id) const = 0;
  // Decodes the token that starts a text, which loses the space that encoding put there.
  [[nodiscard]] virtual std::string decode_first(int32_t id) const = 0;

  // Finds a token by its spelling in tokenizer.json, such as "<|im_end|>".
  [[nodiscard]] virtual std::optional<int32_t> find(std::string_view token) const = 0;
  [[nodiscard]] virtual Frame frame() const = 0;
  // Returns one more than the largest id, added tokens included.
  [[nodiscard]] virtual int32_t size() const = 0;
  // It differs between tokenizers that may give different ids.
  [[nodiscard]] virtual uint64_t fingerprint() const = 0;
};

// A byte's id is its value.
inline constexpr int kByteVocabulary = 256;
std::unique_ptr<Tokenizer> make_byte_tokenizer();
// Returns files, by name, from which transformers loads a tokenizer that gives the same ids.
std::map<std::string, std::string> byte_tokenizer_files();

struct BpeSpec;
// Tells whether the byte tokenizer gives the same ids.
bool describes_bytes(const BpeSpec& spec);
// `spec` was read from `text`. Throws Error, naming `source`.
std::unique_ptr<Tokenizer> make_tokenizer(BpeSpec spec, std::string_view text,
                                          const std::string& source);
// Parses the text of a tokenizer.json. Throws Error for a kind that propane does not have.
std::unique_ptr<Tokenizer> parse_tokenizer(std::string_view text, const std::string& source);

}  // namespace propane::text
