// A model on the Hugging Face hub, as a folder in the cache that transformers also uses.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/notice.h"
#include "formats/hub/client.h"

namespace propane::formats::hub {

// Whether `name` reads as owner/name, and not as a path, right or mistyped.
bool is_repository_name(const std::string& name);

// All files come from one commit: the newest of the main branch, or the one in the cache if the hub
// is not to be had. Each fetch returns their folder, or throws Error.
class Repository {
 public:
  Repository(std::string name, Notify notify);

  std::filesystem::path fetch_config();
  // With the chat template. A model may have no tokenizer at all.
  std::filesystem::path fetch_tokenizer();
  std::filesystem::path fetch_weights();

 private:
  // Whether `file` is now in the snapshot.
  bool fetch(const std::string& file);
  void require(const std::string& file);
  bool fetch_online(const std::string& file);
  void fall_back(const Response& response);
  [[noreturn]] void refuse(const std::string& file) const;
  [[nodiscard]] std::string cached_commit() const;
  [[nodiscard]] std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }
  [[nodiscard]] std::filesystem::path absence_mark(const std::string& file) const {
    return folder_ / ".no_exist" / commit_ / file;
  }
  std::filesystem::path publish(bool is_whole);

  std::string name_;
  Notify notify_;
  Settings settings_;
  std::filesystem::path folder_;
  std::string commit_;            // Empty until it is known.
  std::optional<Client> client_;  // Empty once the cache must do.
  std::string obstacle_;          // Why it must, and the remedy.
};

}  // namespace propane::formats::hub
