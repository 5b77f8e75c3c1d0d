#include "data/token_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <map>

#include "base/atomic_file.h"
#include "base/checksum.h"
#include "base/error.h"
#include "base/release_pages.h"
#include "base/temporary_folder.h"

namespace propane::data {
namespace {

namespace fs = std::filesystem;

// Raise it when the file's layout changes, or the ids that some tokenizer gives.
constexpr uint64_t kCacheVersion = 1;

// Makes a second run on the same text wait for the first, whose file it can then use.
class WriteLock {
 public:
  explicit WriteLock(fs::path path)
      : path_(std::move(path)), fd_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    if (fd_ >= 0) flock(fd_, LOCK_EX);
  }
  ~WriteLock() {
    if (fd_ < 0) return;
    unlink(path_.c_str());
    close(fd_);
  }
  WriteLock(const WriteLock&) = delete;
  WriteLock& operator=(const WriteLock&) = delete;

 private:
  fs::path path_;
  int fd_;
};

bool make_writable_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  return fs::is_directory(folder, ignored) && access(folder.c_str(), W_OK) == 0;
}

// A file's modification time is that of its last use. A run that has mapped a file keeps its pages
// after the file is removed. Failures are ignored, since the folder may be shared or read-only.
void note_use_and_evict(const fs::path& used, uintmax_t max_bytes) {
  constexpr std::chrono::hours kAlwaysKept(1);  // A run must not evict its own files.
  constexpr std::chrono::days kLongestUnused(30);
  std::error_code error;
  const fs::file_time_type now = fs::file_time_type::clock::now();
  fs::last_write_time(used, now, error);

  std::multimap<fs::file_time_type, fs::path, std::greater<>> newest_first;
  for (fs::directory_iterator entry(used.parent_path(), error), end; entry != end;
       entry.increment(error)) {
    // The stem also matches what a killed run left half written.
    const std::string key = entry->path().stem().string();
    if (key.size() != 16 || key.find_first_not_of("0123456789abcdef") != std::string::npos)
      continue;
    newest_first.emplace(entry->last_write_time(error), entry->path());
  }
  uintmax_t total = 0;
  for (const auto& [time, path] : newest_first) {
    const uintmax_t bytes = fs::file_size(path, error);
    if (error) continue;
    total += bytes;
    if (path == used || time > now - kAlwaysKept) continue;
    if (total > max_bytes || time < now - kLongestUnused) fs::remove(path, error);
  }
}

size_t id_bytes_of(const text::Tokenizer& tokenizer) { return tokenizer.size() <= 1 << 16 ? 2 : 4; }

Checksum start_key(const text::Tokenizer& tokenizer) {
  return Checksum(tokenizer.fingerprint() + kCacheVersion);
}

class CacheWriter {
 public:
  CacheWriter(const fs::path& path, uint64_t key, const text::Tokenizer& tokenizer,
              size_t batch_bytes)
      : file_(path), checksum_(key), tokenizer_(tokenizer), batch_bytes_(batch_bytes) {}

  void add(std::string_view piece) {
    held_ += piece;
    if (held_.size() < batch_bytes_) return;
    size_t cut = tokenizer_.next_cut(held_, held_.size() - batch_bytes_ / 16);
    if (cut == std::string::npos) cut = tokenizer_.next_cut(held_, searched_);
    if (cut != std::string::npos) encode_up_to(cut);
    // The last character, of up to four bytes, may yet turn out to come before a cut.
    searched_ = cut == std::string::npos && held_.size() > 4 ? held_.size() - 4 : 0;
  }

  void commit() {
    encode_up_to(held_.size());
    const uint64_t checksum = checksum_.value();
    file_.write(std::as_bytes(std::span(&checksum, 1)));
    file_.commit();
  }

 private:
  void encode_up_to(size_t cut) {
    const std::string_view text = std::string_view(held_).substr(0, cut);
    const std::vector<int32_t> ids =
        is_rest_ ? tokenizer_.encode_rest(text) : tokenizer_.encode(text);
    held_.erase(0, cut);
    is_rest_ = true;
    if (id_bytes_of(tokenizer_) == sizeof(int32_t)) {
      write(std::as_bytes(std::span(ids)));
    } else {
      const std::vector<uint16_t> narrow(ids.begin(), ids.end());
      write(std::as_bytes(std::span(narrow)));
    }
  }

  void write(Bytes bytes) {
    checksum_.add(bytes);
    file_.write(bytes);
  }

  AtomicFile file_;
  Checksum checksum_;
  const text::Tokenizer& tokenizer_;
  size_t batch_bytes_;
  std::string held_;
  size_t searched_ = 0;  // No cut lies before this in held_.
  bool is_rest_ = false;
};

}  // namespace

std::optional<Tokens> read_cached_tokens(const fs::path& path, uint64_t key, size_t id_bytes) {
  std::shared_ptr<const MappedFile> file;
  try {
    file = std::make_shared<const MappedFile>(path);
  } catch (const Error&) {
    return std::nullopt;
  }
  const Bytes bytes = file->bytes();
  uint64_t promised = 0;
  if (bytes.size() < sizeof(promised) || bytes.size() % id_bytes != 0) return std::nullopt;
  const Bytes ids = bytes.first(bytes.size() - sizeof(promised));
  std::memcpy(&promised, bytes.data() + ids.size(), sizeof(promised));

  constexpr size_t kStepBytes = size_t{4} << 20;
  Checksum checksum(key);
  for (size_t done = 0; done < ids.size(); done += kStepBytes) {
    const Bytes part = ids.subspan(done, std::min(kStepBytes, ids.size() - done));
    checksum.add(part);
    release_pages(*file, part);
  }
  if (checksum.value() != promised) return std::nullopt;
  return Tokens(file, ids, id_bytes);
}

Tokens TokenCache::encode(const std::string& source, const TextSource& text,
                          const text::Tokenizer& tokenizer) const {
  Checksum hash = start_key(tokenizer);
  std::string start;
  text([&](std::string_view piece) {
    hash.add(piece);
    if (start.size() <= batch_bytes) start += piece;
  });
  if (start.size() <= batch_bytes) return Tokens(tokenizer.encode(start));

  const uint64_t key = hash.value();
  const std::string name = fmt::format("{:016x}", key);
  const auto read = [&](const fs::path& path) {
    std::optional<Tokens> tokens = read_cached_tokens(path, key, id_bytes_of(tokenizer));
    if (tokens) note_use_and_evict(path, max_bytes);
    return tokens;
  };
  if (auto tokens = folder.empty() ? std::nullopt : read(folder / name)) return *tokens;

  std::optional<TemporaryFolder> temporary;  // The file's mapping outlives it.
  if (!make_writable_folder(folder)) {
    temporary.emplace(
        "there is nowhere to keep the tokens; set XDG_CACHE_HOME to a writable folder");
  }
  const fs::path path = (temporary ? temporary->path() : folder) / name;
  notify(temporary ? fmt::format("tokenizing {}; to keep the result, set XDG_CACHE_HOME to a "
                                 "folder that you can write to",
                                 source)
                   : fmt::format("tokenizing {} once, into {}", source, path.string()));
  const WriteLock lock(path.string() + ".lock");
  if (auto tokens = read(path)) return *tokens;

  CacheWriter writer(path, key, tokenizer, batch_bytes);
  hash = start_key(tokenizer);
  text([&](std::string_view piece) {
    hash.add(piece);
    writer.add(piece);
  });
  if (hash.value() != key) {
    throw Error("{}: changed while it was being read; run again once it is whole", source);
  }
  writer.commit();
  if (auto tokens = read(path)) return *tokens;
  throw Error("{}: does not read back as it was written; set XDG_CACHE_HOME to another disk",
              path.string());
}

}  // namespace propane::data
