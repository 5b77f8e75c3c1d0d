// run_tokenizer TOKENIZER_JSON TEXT_FILE...: for each text, a line of JSON with what the tokenizer
// makes of it. The program itself shows only the ids.
#include <iostream>

#include "base/json_writer.h"
#include "base/mapped_file.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

namespace {

using namespace propane;

std::string decode_all(const text::Tokenizer& tokenizer, const std::vector<int32_t>& ids) {
  text::Utf8Stream stream;
  std::string decoded;
  for (size_t i = 0; i < ids.size(); ++i) {
    decoded += stream.push(i == 0 ? tokenizer.decode_first(ids[i]) : tokenizer.decode(ids[i]));
  }
  return decoded + stream.finish();
}

std::vector<int32_t> encode_with_every_cut(const text::Tokenizer& tokenizer, std::string_view all) {
  size_t cut = tokenizer.next_cut(all, 0);
  std::vector<int32_t> ids = tokenizer.encode(all.substr(0, cut));
  while (cut != std::string_view::npos) {
    all.remove_prefix(cut);
    cut = tokenizer.next_cut(all, 0);
    for (const int32_t id : tokenizer.encode_rest(all.substr(0, cut))) ids.push_back(id);
  }
  return ids;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) return 2;
  const auto tokenizer = text::parse_tokenizer(MappedFile(argv[1]).text(), argv[1]);
  for (int i = 2; i < argc; ++i) {
    const MappedFile file(argv[i]);
    const text::Encoding encoding = tokenizer->encode_with_offsets(file.text());
    const JsonValue result = {
        {"ids", encoding.ids},
        {"offsets", encoding.offsets},
        {"same_when_cut", encode_with_every_cut(*tokenizer, file.text()) == encoding.ids},
        {"decoded", decode_all(*tokenizer, encoding.ids)},
        {"before", tokenizer->frame().before},
        {"after", tokenizer->frame().after},
        {"size", tokenizer->size()}};
    std::cout << json_line(result) << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
