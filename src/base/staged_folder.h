// Output that appears whole or not at all, and never in place of an input.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/folder_lock.h"
#include "base/refusal.h"

namespace propane {

class StagedFolder {
 public:
  // `names` are the files of `folder` that the output replaces, whether or not it has each. The
  // first is removed first and written last. Throws Error if one is among `inputs`, or is there and
  // `overwrite` is false.
  StagedFolder(std::filesystem::path folder, std::vector<std::string> names,
               const std::vector<std::filesystem::path>& inputs, bool overwrite);
  ~StagedFolder();  // Discards what was not committed.
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  // Throws what the constructor would, and changes nothing on disk.
  static void check(const std::filesystem::path& folder, const std::vector<std::string>& names,
                    const std::vector<std::filesystem::path>& inputs, bool overwrite);

  // Returns an empty folder to write in.
  [[nodiscard]] std::filesystem::path path() const;
  // Moves the staged files into place, and returns their paths.
  std::vector<std::filesystem::path> commit();

 private:
  std::filesystem::path folder_;
  std::vector<std::string> names_;
  std::filesystem::path root_;
  std::optional<FolderLock> lock_;
};

// Throws Error if `target` is one of `inputs`, under any name.
void check_not_an_input(const std::filesystem::path& target,
                        const std::vector<std::filesystem::path>& inputs);

// Returns an absolute path with no links, and no separator at the end.
std::filesystem::path resolved(const std::filesystem::path& path);
// Returns false if either is absent.
bool same_file(const std::filesystem::path& a, const std::filesystem::path& b);
// Both paths must be resolved.
bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder);

// Returns `folder` if it exists, or else its nearest ancestor that does.
std::filesystem::path nearest_existing(const std::filesystem::path& folder);

// Throws a Refusal that names `setting` unless `folder` can be written in, or else made.
void check_writable_folder(const std::filesystem::path& folder, Setting setting = Setting::kOutput);

// Returns the name of the one file that `out` gives. Throws Error if it gives a folder.
std::string output_file_name(const std::filesystem::path& out);

}  // namespace propane
