// config.json, llama2.c's models and tokenizers, and maderix/ANE's checkpoints.
#include "formats/model_file.h"

#include "base/json.h"
#include "formats/elements.h"
#include "formats/llama2c_tokenizer.h"
#include "model/config_json.h"
#include "model/decoder.h"
#include "scratch_file.h"

namespace propane::fuzz {
namespace {

// Whatever is accepted can be saved, and read again.
void check_printing(const model::Config& config) {
  try {
    PROPANE_CHECK(model::parse_config(model::print_config(config), "") == config, "it changed");
  } catch (const Error& error) {
    PROPANE_BUG("its own config is refused: {}", error.what());
  }
}

void read_weights(const std::string& contents) {
  const formats::FlatModel file =
      formats::open_model_file(scratch_file("model.bin", contents), ignore_notice);
  check_printing(file.config);
  const graph::Model model = model::build_decoder(file.config);
  for (const graph::Parameter& parameter : model.parameters()) {
    std::vector<float> values(parameter.shape.elements());
    file.weights.read(parameter, 0, values);
  }
}

// Chance would seldom give a file the length that its header calls for.
void read_at_the_right_length(std::string contents) {
  constexpr std::string_view kWords = "calls for ";
  try {
    read_weights(contents);
  } catch (const Error& error) {
    const std::string message = error.what();
    const size_t at = message.find(kWords);
    if (at == std::string::npos) return;
    const size_t length = std::stoull(message.substr(at + kWords.size()));
    if (length > 100'000) return;
    contents.resize(length);
    read_weights(contents);
  }
}

// Nor would it give a header small sizes.
std::string with_bytes_as_sizes(std::string start, std::string_view sizes) {
  for (const char size : sizes) formats::append(start, int32_t{static_cast<int8_t>(size)});
  return start;
}

// Nor a tokenizer the 259 pieces that each starts with.
void read_tokenizer(std::string_view more_pieces) {
  static const std::string kStart = [] {
    std::string start(4, '\0');
    for (int id = 0; id < 259; ++id) {
      formats::append(start, uint64_t{6} << 32);
      start += fmt::format("<0x{:02X}>", (id + 253) % 256);
    }
    return start;
  }();
  const std::string file = kStart + std::string(more_pieces);
  const formats::Files files = formats::convert_tokenizer_bin(std::as_bytes(std::span(file)), "");
  try {
    Json::parse(files.at("tokenizer.json"), "", "");
  } catch (const Error& error) {
    PROPANE_BUG("the tokenizer.json is refused: {}", error.what());
  }
}

void read_any(char kind, std::string_view rest) {
  switch (kind) {
    case 'c': return check_printing(model::parse_config(rest, ""));
    case 'l': return read_at_the_right_length(with_bytes_as_sizes("", rest));
    case 'v': return read_at_the_right_length(with_bytes_as_sizes("24ka", rest));
    case 'a': return read_at_the_right_length(with_bytes_as_sizes("TZLB", rest));
    case 't': return read_tokenizer(rest);
    case 'T': formats::convert_tokenizer_bin(std::as_bytes(std::span(rest)), ""); return;
    default: return read_at_the_right_length(std::string(rest));
  }
}

}  // namespace
}  // namespace propane::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  if (size == 0) return 0;
  propane::fuzz::unless_refused([&] { propane::fuzz::read_any(data[0], {data + 1, size - 1}); });
  return 0;
}
