// Brings one file into the cache, whole or not at all.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/notice.h"
#include "formats/hub/client.h"

namespace propane::formats::hub {

inline constexpr size_t kSha1Digits = 40;
inline constexpr size_t kSha256Digits = 64;

struct RemoteFile {
  std::string name;  // Messages use this name.
  std::string path;  // It follows the endpoint.
  // It is hexadecimal: SHA-256 for a large file, and otherwise Git's SHA-1 of the blob.
  std::string checksum;
  std::optional<int64_t> size;
};

// Makes `blob` unless it is there with the right size, going on from what an earlier attempt left.
// Other processes, huggingface_hub's too, are kept out through `lock`. Throws Error.
void download(Client& client, const RemoteFile& file, const std::filesystem::path& blob,
              const std::filesystem::path& lock, const Notify& notify);

}  // namespace propane::formats::hub
