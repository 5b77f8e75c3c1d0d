#include "base/staged_folder.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "base/refusal.h"

namespace propane {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = ".propane-";
constexpr std::string_view kNew = "new";
constexpr std::string_view kUnique = "-XXXXXX";

// A hidden folder has no lock while it is being made or removed, so its name tells its maker.
bool maker_is_gone(const std::string& name) {
  pid_t maker = 0;
  const char* end = std::from_chars(&name[kPrefix.size()], name.data() + name.size(), maker).ptr;
  return maker > 0 && std::string_view(end).size() == kUnique.size() && *end == '-' &&
         kill(maker, 0) != 0 && errno == ESRCH;
}

// A process that is killed leaves its hidden folder, with a lock that nobody holds.
void remove_abandoned(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path& path = entry.path();
    const std::string name = path.filename();
    if (!name.starts_with(kPrefix)) continue;
    if (exists(path / kNew, ignored) ? FolderLock::is_held(path) == false : maker_is_gone(name)) {
      remove_all(path, ignored);
    }
  }
}

bool have_same_bytes(const fs::path& a, const fs::path& b) {
  return is_regular_file(b) && file_size(a) == file_size(b) &&
         MappedFile(a).text() == MappedFile(b).text();
}

void check_replaceable(const fs::path& target, const std::vector<fs::path>& inputs,
                       bool overwrite) {
  if (!exists(symlink_status(target))) return;
  check_not_an_input(target, inputs);
  if (exists(target) && !is_regular_file(target)) {
    throw Refusal(target.string() + ": is there, and is not a plain file", {another_output()});
  }
  if (!overwrite) {
    throw Refusal(target.string() + ": is there already",
                  {another_output(), advise("add", Setting::kOverwrite)});
  }
}

}  // namespace

StagedFolder::StagedFolder(fs::path folder, std::vector<std::string> names,
                           const std::vector<fs::path>& inputs, bool overwrite)
    : folder_(std::move(folder)), names_(std::move(names)) {
  check(folder_, names_, inputs, overwrite);
  // Staging is on the output's file system, so that a rename moves the files.
  const fs::path above = nearest_existing(folder_);
  remove_abandoned(above);
  std::string root = above / fmt::format("{}{}{}", kPrefix, getpid(), kUnique);
  if (mkdtemp(root.data()) == nullptr) {
    throw Refusal(
        fmt::format("{}: cannot be written in ({})", above.string(), std::strerror(errno)),
        {another_output()});
  }
  root_ = root;
  lock_.emplace(root_);
  make_folder(path());
}

void StagedFolder::check(const fs::path& folder, const std::vector<std::string>& names,
                         const std::vector<fs::path>& inputs, bool overwrite) {
  for (const std::string& name : names) check_replaceable(folder / name, inputs, overwrite);
  check_writable_folder(folder);
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  remove_all(path(), ignored);
  lock_.reset();  // NFS cannot remove a folder while a file in it is open.
  remove_all(root_, ignored);
}

fs::path StagedFolder::path() const { return root_ / kNew; }

std::vector<fs::path> StagedFolder::commit() {
  std::vector<std::string> names = names_;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path())) {
    const std::string name = entry.path().lexically_relative(path());
    if (!entry.is_directory() && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  std::vector<fs::path> written;
  for (const std::string& name : names) {
    if (exists(path() / name)) written.push_back(folder_ / name);
  }
  const fs::path folder = resolved(folder_);
  if (!exists(folder)) {
    make_folder(folder.parent_path());
    rename(path(), folder);
    sync_folder(folder.parent_path());
    return written;
  }
  // From one save of a run to the next only the weights change, and then one rename does it all.
  const auto is_unchanged = [&](const std::string& name) {
    return exists(path() / name) ? have_same_bytes(path() / name, folder / name)
                                 : !exists(symlink_status(folder / name));
  };
  names.erase(std::remove_if(names.begin() + 1, names.end(), is_unchanged), names.end());
  // A crash must not leave old weights beside a new config or tokenizer.
  if (names.size() > 1) remove(folder / names[0]);
  for (size_t i = names.size(); i-- > 0;) {
    if (exists(path() / names[i])) {
      make_folder((folder / names[i]).parent_path());
      rename(path() / names[i], folder / names[i]);
    } else {
      remove(folder / names[i]);
    }
  }
  sync_folder(folder);
  return written;
}

void check_not_an_input(const fs::path& target, const std::vector<fs::path>& inputs) {
  if (!exists(target)) return;
  for (const fs::path& input : inputs) {
    if (!same_file(input, target)) continue;
    throw Refusal(fmt::format("would overwrite {}, which this command reads", input.string()),
                  {advise("choose another path")}, Remedy{Setting::kOutput});
  }
}

fs::path resolved(const fs::path& path) {
  // A file that only /dev/fd leads to has no name to resolve to.
  if (std::error_code absent; hard_link_count(path, absent) == 0) return absolute(path);
  return (weakly_canonical(absolute(path.empty() ? "." : path)) / "").parent_path();
}

bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return equivalent(a, b, absent);
}

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

fs::path nearest_existing(const fs::path& folder) {
  fs::path above = absolute(folder / "x").parent_path();
  while (!exists(above)) above = above.parent_path();
  return above;
}

void check_writable_folder(const fs::path& folder, Setting setting) {
  const fs::path above = nearest_existing(folder);
  if (is_directory(above) && access(above.c_str(), W_OK | X_OK) == 0) return;
  const std::string cause =
      is_directory(above)
          ? fmt::format("written in ({})", std::strerror(errno))
          : fmt::format("made a folder, since {} is a file", above.filename().string());
  throw Refusal(fmt::format("{}: cannot be {}", folder.empty() ? "." : folder.string(), cause),
                {advise("choose another", setting)});
}

std::string output_file_name(const fs::path& out) {
  if (out.has_filename() && !is_directory(out)) return out.filename();
  throw Refusal("is a folder", {advise("give the name of a file")}, Remedy{Setting::kOutput, out});
}

}  // namespace propane
