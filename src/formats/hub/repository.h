// A model on the Hugging Face hub, as a folder in the cache that transformers also uses.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/notice.h"
#include "formats/hub/client.h"
#include "formats/hub/download.h"

namespace propane::formats::hub {

// Tells whether `name` reads as owner/name, and not as a path, right or mistyped.
bool is_repository_name(const std::string& name);

// All files come from one commit: the newest of the main branch, or the one in the cache if the hub
// is not to be had. Each fetch returns their folder, or throws Error.
class Repository {
 public:
  Repository(std::string name, Notify notify);

  std::filesystem::path fetch_config();
  // Fetches the chat templates too. A model may have no tokenizer at all.
  std::filesystem::path fetch_tokenizer();
  std::filesystem::path fetch_weights();

 private:
  // Returns whether `file` is now in the snapshot.
  bool fetch(const std::string& file);
  void require(const std::string& file);
  // Returns nothing if the hub has no such file, or fails.
  std::optional<RemoteFile> look_up(const std::string& file);
  void store(const std::string& file, const RemoteFile& remote);
  Response ask_about(const std::string& file);
  std::vector<std::string> list_templates();
  void fall_back(const Response& response, bool may_ask_again);
  // Tells whether the cache has `file`, or the hub's word that there is none.
  [[nodiscard]] bool is_known(const std::string& file) const;
  [[nodiscard]] std::string address_of(const std::string& file) const;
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
  std::string commit_;            // It is empty until it is known.
  std::optional<Client> client_;  // It is empty once only the cache is used.
  // This says why the hub failed, and the remedy. The hub is then asked only what the cache lacks.
  std::string obstacle_;
};

}  // namespace propane::formats::hub
