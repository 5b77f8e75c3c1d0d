#include "formats/hub/repository.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <set>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "formats/hf_folder.h"
#include "formats/hub/retries.h"

namespace propane::formats::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTokenizer = "tokenizer.json";
constexpr int kRetryTimeoutSeconds = 60;

// Tells whether `name` is safe as one part of a path or an address.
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
    std::error_code no_links;  // exFAT, for one, has no links.
    create_symlink(blob.lexically_relative(link.parent_path()), path, no_links);
    if (no_links) copy_file(blob, path);
  });
}

// The hub lists a folder as [{"path": "folder/file", ...}, ...].
std::vector<std::string> templates_in(const std::string& listing) {
  const std::string folder = fmt::format("{}/", kTemplatesFolder);
  std::vector<std::string> files;
  try {
    for (const Json& entry : Json::parse("{\"all\": " + listing + "}", "", "")["all"].items()) {
      const std::string& path = entry["path"].string();
      if (path.starts_with(folder) && path.ends_with(".jinja") &&
          is_plain_name(path.substr(folder.size()))) {
        files.push_back(path);
      }
    }
  } catch (const Error&) {
    return {};  // Not every mirror lists folders.
  }
  return files;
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
  require(std::string(kConfigFile));
  return publish(/*is_whole=*/false);
}

fs::path Repository::fetch_tokenizer() {
  if (client_ && commit_.empty()) look_up(kTokenizer);  // It settles the commit.
  std::vector<std::string> doubtful;
  const auto fetch_if_any = [&](const std::string& file) {
    const bool was_well = obstacle_.empty();
    if (fetch(file)) return true;
    if (commit_.empty() || (was_well && !client_)) refuse(file);
    if (client_ && !is_known(file)) doubtful.push_back(file);
    return false;
  };
  for (const char* file : {"tokenizer_config.json", "tokenizer.model", "special_tokens_map.json",
                           "added_tokens.json", "chat_template.jinja", "generation_config.json"}) {
    fetch_if_any(file);
  }
  for (const std::string& file : list_templates()) require(file);
  // The vocabulary comes last, so that a fetch which was cut short is not later taken for whole.
  if (!fetch_if_any(kTokenizer)) {
    fetch_if_any("merges.txt");
    // Never having fetched it is not the same as there being none.
    if (!fetch_if_any("vocab.json") && !client_ && !is_known(kTokenizer)) refuse(kTokenizer);
  }
  if (!doubtful.empty()) {
    notify_(
        fmt::format("{}: going on without {}, for which the server answered 404 and gave no cause",
                    name_, fmt::join(doubtful, ", ")));
  }
  return publish(/*is_whole=*/false);
}

fs::path Repository::fetch_weights() {
  const std::string single(kWeightsFile), index(kShardIndexFile);
  if (fetch(single)) return publish(/*is_whole=*/true);
  if (!fetch(index)) refuse(single);
  const Json map =
      Json::parse(MappedFile(snapshot() / index).text(), fmt::format("{}/{}", name_, index),
                  "choose another model")["weight_map"];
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
  if (client_ && (obstacle_.empty() || !is_known(file))) {
    if (const std::optional<RemoteFile> remote = look_up(file)) store(file, *remote);
  }
  return !commit_.empty() && exists(snapshot() / file);
}

bool Repository::is_known(const std::string& file) const {
  const std::string commit = commit_.empty() ? cached_commit() : commit_;
  return !commit.empty() && (exists(folder_ / "snapshots" / commit / file) ||
                             exists(folder_ / ".no_exist" / commit / file));
}

std::string Repository::address_of(const std::string& file) const {
  return fmt::format("/{}/resolve/{}/{}", name_, commit_.empty() ? "main" : commit_, file);
}

// It waits for the hub only if the cache cannot answer.
Response Repository::ask_about(const std::string& file) {
  Response response = client_->head(address_of(file), settings_.head_timeout_s);
  for (Retries retries(name_ + "/" + file, notify_);
       !is_known(file) && retries.wait_after(response);) {
    response =
        client_->head(address_of(file), std::max(settings_.head_timeout_s, kRetryTimeoutSeconds));
  }
  return response;
}

// As in transformers, the templates in the cache must do if the hub gives no list.
std::vector<std::string> Repository::list_templates() {
  const bool is_cached = is_known(kTokenizer);
  if (!client_ || (is_cached && !obstacle_.empty())) return {};
  const std::string path =
      fmt::format("/api/models/{}/tree/{}/{}", name_, commit_, kTemplatesFolder);
  for (Retries retries(fmt::format("{}/{}", name_, kTemplatesFolder), notify_);;) {
    std::string listing;
    const Response response = client_->get(path, 0, [&](int /*status*/, std::string_view piece) {
      if (listing.size() < Json::kMaxBytes) listing += piece;
    });
    if (is_cached || !retries.wait_after(response)) return templates_in(listing);
  }
}

std::optional<RemoteFile> Repository::look_up(const std::string& file) {
  const Response response = ask_about(file);
  const std::string commit = response.header("x-repo-commit");
  const std::string code = response.header("x-error-code");
  if (commit_.empty() && is_hash(commit, kSha1Digits)) commit_ = commit;
  std::error_code read_only;
  if (response.status == 404 && !commit_.empty() && (code.empty() || code == "EntryNotFound")) {
    // transformers trusts a mark for ever, and a bare 404 may be a proxy's passing fault.
    if (!code.empty() && commit == commit_) {
      create_directories(absence_mark(file).parent_path(), read_only);
      const std::ofstream mark(absence_mark(file));
    }
    return std::nullopt;
  }
  if (!response.failure.empty() || response.status >= 400) {
    fall_back(response, /*may_ask_again=*/response.is_passing_fault() && is_known(file));
    return std::nullopt;
  }
  RemoteFile remote{name_ + "/" + file, address_of(file), checksum_in(response), size_in(response)};
  // Both become names in the cache.
  if (commit_.empty() ||
      !(is_hash(remote.checksum, kSha1Digits) || is_hash(remote.checksum, kSha256Digits))) {
    fall_back({.failure = "its answer has no valid commit or checksum"}, /*may_ask_again=*/false);
    return std::nullopt;
  }
  remove(absence_mark(file), read_only);
  return remote;
}

void Repository::store(const std::string& file, const RemoteFile& remote) {
  // Without symbolic links, huggingface_hub keeps the file itself in the snapshot and no blob.
  const fs::path link = snapshot() / file;
  if (exists(link) && (!remote.size || std::cmp_equal(file_size(link), *remote.size))) return;
  const fs::path blob = settings_.uses_symlinks ? folder_ / "blobs" / remote.checksum : link;
  download(*client_, remote, blob,
           settings_.cache / ".locks" / folder_.filename() / (remote.checksum + ".lock"), notify_);
  link_to_blob(link, blob);
}

void Repository::fall_back(const Response& response, bool may_ask_again) {
  const bool is_first = obstacle_.empty();
  const Client::Diagnosis why = client_->diagnose(response);
  obstacle_ = why.cause + "; " + why.remedy;
  if (!may_ask_again) client_.reset();
  if (commit_.empty() || !exists(snapshot())) commit_ = cached_commit();
  if (is_first && !commit_.empty())
    notify_(fmt::format("{}: {}, so using the cache", name_, why.cause));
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
