// Between text and token ids.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace propane::text {

class Tokenizer {
 public:
  virtual ~Tokenizer() = default;
  // Adds no BOS or EOS.
  [[nodiscard]] virtual std::vector<int32_t> encode(std::string_view text) const = 0;
  // A token's bytes, which may be part of a character. An id with no token gives U+FFFD.
  [[nodiscard]] virtual std::string decode(int32_t id) const = 0;
};

// A byte's id is its value.
inline constexpr int kByteVocabulary = 256;
std::unique_ptr<Tokenizer> make_byte_tokenizer();
// Files, by name, from which transformers loads a tokenizer that gives the same ids.
std::map<std::string, std::string> byte_tokenizer_files();

// From the text of a tokenizer.json. Throws Error for a kind that propane does not have.
std::unique_ptr<Tokenizer> parse_tokenizer(std::string_view text, const std::string& source);

}  // namespace propane::text
