#include "formats/hub/repository.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "formats/hub/download.h"

namespace propane::formats::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kShardIndex = "model.safetensors.index.json";

// Safe as one part of a path or an address.
bool is_plain_name(std::string_view name) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-' || c == '.';
  };
  return !name.empty() && name.size() <= 200 && name[0] != '.' && name[0] != '-' &&
         std::all_of(name.begin(), name.end(), is_plain);
}

bool is_hash(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string checksum_in(const Response& response) {
  std::string tag = response.header("x-linked-etag");
  if (tag.empty()) tag = response.header("etag");
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  return tag;
}

std::optional<int64_t> size_in(const Response& response) {
  std::string text = response.header("x-linked-size");
  if (text.empty() && response.status == 200) text = response.header("content-length");
  int64_t size = -1;
  std::from_chars(text.data(), text.data() + text.size(), size);
  return size >= 0 ? std::optional(size) : std::nullopt;
}

bool has_weights(const fs::path& snapshot) {
  std::error_code absent;
  return std::any_of(fs::directory_iterator(snapshot, absent), {},
                     [](const auto& entry) { return entry.path().extension() == ".safetensors"; });
}

// Makes `path` in one step, under a name that no other process is using meanwhile.
template <class Make>
void replace_entry(const fs::path& path, const Make& make) {
  make_folder(path.parent_path());
  const fs::path temporary = fmt::format("{}.{}.new", path.string(), getpid());
  remove(temporary);
  make(temporary);
  rename(temporary, path);
}

void link_to_blob(const fs::path& link, const fs::path& blob) {
  std::error_code absent;
  if (equivalent(link, blob, absent)) return;
  replace_entry(link, [&](const fs::path& path) {
    std::error_code no_links;  // As on exFAT.
    create_symlink(fs::path("../../blobs") / blob.filename(), path, no_links);
    if (no_links) copy_file(blob, path);
  });
}

}  // namespace

bool is_repository_name(const std::string& name) {
  const size_t slash = name.find('/');
  if (slash == std::string::npos) return false;
  const std::string owner = name.substr(0, slash);
  for (const char* ending : {".json", ".bin", ".safetensors", ".ckpt", ".gguf", ".model"}) {
    if (name.ends_with(ending)) return false;
  }
  // The cache writes the slash as two hyphens.
  return is_plain_name(owner) && is_plain_name(name.substr(slash + 1)) &&
         name.find("--") == std::string::npos && !fs::is_directory(owner);
}

Repository::Repository(std::string name, Notify notify)
    : name_(std::move(name)), notify_(std::move(notify)), settings_(Settings::from_environment()) {
  folder_ = settings_.cache / ("models--" + std::string(name_).replace(name_.find('/'), 1, "--"));
  if (settings_.offline) {
    commit_ = cached_commit();
    obstacle_ = "HF_HUB_OFFLINE is set; unset it to download";
  } else {
    client_.emplace(settings_);
  }
}

fs::path Repository::fetch_config() {
  require("config.json");
  return publish(/*is_whole=*/false);
}

fs::path Repository::fetch_tokenizer() {
  const std::string main = "tokenizer.json";
  if (!fetch(main)) {
    // Never having fetched it is not the same as there being none.
    if (commit_.empty() || (!client_ && !exists(absence_mark(main)))) refuse(main);
    fetch("vocab.json");
    fetch("merges.txt");
  }
  for (const char* file : {"tokenizer_config.json", "tokenizer.model", "special_tokens_map.json",
                           "added_tokens.json", "chat_template.jinja", "generation_config.json"}) {
    const bool was_online = client_.has_value();
    if (!fetch(file) && was_online && !client_) refuse(file);
  }
  return publish(/*is_whole=*/false);
}

fs::path Repository::fetch_weights() {
  if (fetch(kSingleFile)) return publish(/*is_whole=*/true);
  if (!fetch(kShardIndex)) refuse(kSingleFile);
  const Json map =
      Json::parse(MappedFile(snapshot() / kShardIndex).text(),
                  fmt::format("{}/{}", name_, kShardIndex), "choose another model")["weight_map"];
  std::set<std::string> shards;
  for (const std::string& tensor : map.keys()) {
    const std::string& shard = map[tensor].string();
    if (!is_plain_name(shard)) map[tensor].refuse("not the name of a file beside the index");
    shards.insert(shard);
  }
  for (const std::string& shard : shards) require(shard);
  return publish(/*is_whole=*/true);
}

void Repository::require(const std::string& file) {
  if (!fetch(file)) refuse(file);
}

bool Repository::fetch(const std::string& file) {
  const bool is_known_absent = !commit_.empty() && exists(absence_mark(file));
  if (client_ && !is_known_absent && fetch_online(file)) return true;
  return !commit_.empty() && exists(snapshot() / file);
}

bool Repository::fetch_online(const std::string& file) {
  const auto path = [&] {
    return fmt::format("/{}/resolve/{}/{}", name_, commit_.empty() ? "main" : commit_, file);
  };
  const Response response = client_->head(path());
  const std::string commit = response.header("x-repo-commit");
  if (commit_.empty() && is_hash(commit, kSha1Digits)) commit_ = commit;
  if (response.status == 404 && !commit_.empty()) {
    std::error_code read_only;
    create_directories(absence_mark(file).parent_path(), read_only);
    if (access(absence_mark(file).parent_path().c_str(), W_OK) == 0) {
      replace_entry(absence_mark(file), [](const fs::path& mark) { write_file(mark, ""); });
    }
    return false;
  }
  if (!response.failure.empty() || response.status >= 400) {
    fall_back(response);
    return false;
  }
  const RemoteFile remote{name_ + "/" + file, path(), checksum_in(response), size_in(response)};
  // Both become names in the cache.
  if (commit_.empty() ||
      !(is_hash(remote.checksum, kSha1Digits) || is_hash(remote.checksum, kSha256Digits))) {
    fall_back({.failure = "its answer has no valid commit or checksum"});
    return false;
  }
  // Without symbolic links, huggingface_hub keeps the file itself in the snapshot and no blob.
  const fs::path link = snapshot() / file;
  if (exists(link) && (!remote.size || std::cmp_equal(file_size(link), *remote.size))) return true;
  const fs::path blob = folder_ / "blobs" / remote.checksum;
  download(*client_, remote, blob,
           settings_.cache / ".locks" / folder_.filename() / (remote.checksum + ".lock"), notify_);
  link_to_blob(link, blob);
  return true;
}

void Repository::fall_back(const Response& response) {
  const std::string log_in = settings_.token.empty()
                                 ? "set HF_TOKEN to an access token"
                                 : "check that the access token is valid and may read it";
  std::string cause;
  std::string remedy;
  if (response.is_passing_fault()) {
    cause = fmt::format("the hub at {} cannot be reached", client_->origin());
    remedy = "check the network, any proxy and HF_ENDPOINT";
  } else if (response.header("x-error-code") == "GatedRepo") {
    cause = "the model is gated";
    remedy = "accept its terms on its hub page, and " + log_in;
  } else if (response.status == 403) {
    cause = "the hub refuses access to it";
    remedy = "if it is gated or private, " + log_in;
  } else {
    // To a stranger, the hub answers 401 for a private model and a missing one alike.
    cause = "the hub has no such model";
    remedy = "check the name or path, and if the model is private, " + log_in;
  }
  cause += fmt::format(" ({})", response.problem());
  obstacle_ = cause + "; " + remedy;
  client_.reset();
  if (commit_.empty() || !exists(snapshot())) commit_ = cached_commit();
  if (!commit_.empty()) notify_(fmt::format("{}: {}, so using the cache", name_, cause));
}

void Repository::refuse(const std::string& file) const {
  if (client_) {
    throw Error(
        "{}: has no {} on the hub; choose a model in transformers' format, with safetensors", name_,
        file);
  }
  throw Error("{}: {}, and {}", name_,
              commit_.empty() ? "is no file or folder, nor in the cache"
                              : fmt::format("its {} is not in the cache", file),
              obstacle_);
}

std::string Repository::cached_commit() const {
  const fs::path ref = folder_ / "refs/main";
  if (!exists(ref)) return "";
  std::string commit(MappedFile(ref).text().substr(0, kSha1Digits));
  return is_hash(commit, kSha1Digits) ? commit : "";
}

// A newer commit takes over only with its weights, so that what worked offline still does.
fs::path Repository::publish(bool is_whole) {
  const std::string old = cached_commit();
  if (old != commit_ && (old.empty() || is_whole || !has_weights(folder_ / "snapshots" / old))) {
    replace_entry(folder_ / "refs/main", [&](const fs::path& ref) { write_file(ref, commit_); });
  }
  return snapshot();
}

}  // namespace propane::formats::hub
