#include "data/documents.h"

#include <exception>

#include "base/checksum.h"
#include "base/error.h"
#include "base/json.h"
#include "base/parallel.h"
#include "text/jinja/strings.h"

namespace propane::data {
namespace {

class DocumentTokenizer : public text::Tokenizer {
 public:
  DocumentTokenizer(const text::Tokenizer& inner, std::string separator, text::Frame frame)
      : inner_(inner), separator_(std::move(separator)), frame_(std::move(frame)) {}

  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const override {
    const std::vector<std::string_view> documents = split(text);
    std::vector<std::vector<int32_t>> encoded(documents.size());
    std::vector<std::exception_ptr> failures(documents.size());
    parallel_for(std::ssize(documents), 16, [&](int64_t begin, int64_t end) {
      try {
        for (int64_t i = begin; i < end; ++i) encoded[i] = inner_.encode(documents[i]);
      } catch (...) {
        failures[begin] = std::current_exception();
      }
    });
    std::vector<int32_t> ids;
    for (size_t i = 0; i < documents.size(); ++i) {
      if (failures[i]) std::rethrow_exception(failures[i]);
      ids.insert(ids.end(), frame_.before.begin(), frame_.before.end());
      ids.insert(ids.end(), encoded[i].begin(), encoded[i].end());
      ids.insert(ids.end(), frame_.after.begin(), frame_.after.end());
    }
    return ids;
  }
  [[nodiscard]] text::Encoding encode_with_offsets(std::string_view /*text*/) const override {
    PROPANE_BUG("the tokens of documents have no offsets");
  }

  // The search begins at the start, since a separator such as "---" can overlap itself.
  [[nodiscard]] size_t next_cut(std::string_view text, size_t from) const override {
    size_t cut = 0;
    while (cut <= from) {
      cut = text.find(separator_, cut);
      if (cut == std::string_view::npos) break;
      cut += separator_.size();
    }
    return cut;
  }
  [[nodiscard]] std::vector<int32_t> encode_rest(std::string_view text) const override {
    return encode(text);
  }

  [[nodiscard]] std::string decode(int32_t id) const override { return inner_.decode(id); }
  [[nodiscard]] std::string decode_first(int32_t id) const override {
    return inner_.decode_first(id);
  }
  [[nodiscard]] std::optional<int32_t> find(std::string_view token) const override {
    return inner_.find(token);
  }
  [[nodiscard]] text::Frame frame() const override { return {}; }
  [[nodiscard]] int32_t size() const override { return inner_.size(); }
  [[nodiscard]] uint64_t fingerprint() const override {
    const std::string own = to_json(frame_.before) + to_json(frame_.after) + separator_;
    return Checksum(inner_.fingerprint()).add(own).value();
  }

 private:
  [[nodiscard]] std::vector<std::string_view> split(std::string_view text) const {
    std::vector<std::string_view> documents;
    while (!text.empty()) {
      const size_t end = std::min(text.find(separator_), text.size());
      const std::string_view document = text::jinja::strip(text.substr(0, end));
      if (!document.empty()) documents.push_back(document);
      text.remove_prefix(std::min(end + separator_.size(), text.size()));
    }
    return documents;
  }

  const text::Tokenizer& inner_;
  std::string separator_;
  text::Frame frame_;
};

}  // namespace

std::unique_ptr<text::Tokenizer> split_into_documents(const text::Tokenizer& tokenizer,
                                                      std::string separator, text::Frame frame) {
  return std::make_unique<DocumentTokenizer>(tokenizer, std::move(separator), std::move(frame));
}

}  // namespace propane::data
