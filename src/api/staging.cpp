#include "api/staging.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/atomic_file.h"
#include "base/error.h"

namespace propane::api {
namespace {

namespace fs = std::filesystem;

void check_replaceable(const fs::path& target, const std::vector<fs::path>& inputs,
                       bool overwrite) {
  if (!exists(symlink_status(target))) return;
  for (const fs::path& input : inputs) {
    std::error_code absent;
    if (!equivalent(input, target, absent)) continue;
    throw Error("--out: would overwrite {}, which this command reads; choose another path",
                input.string());
  }
  if (exists(target) && !is_regular_file(target)) {
    throw Error("{}: is there, and is not a plain file; choose another --out", target.string());
  }
  if (!overwrite) {
    throw Error("{}: is there already; choose another --out, or add --overwrite", target.string());
  }
}

}  // namespace

Staging::Staging(fs::path folder, std::vector<std::string> names,
                 const std::vector<fs::path>& inputs, bool overwrite)
    : folder_(std::move(folder)), names_(std::move(names)) {
  check(folder_, names_, inputs, overwrite);
  // On the file system that the output will be on, so that a rename moves it.
  const fs::path above = nearest_existing(folder_);
  std::string root = above / ".propane-XXXXXX";
  if (mkdtemp(root.data()) == nullptr) {
    throw Error("{}: cannot be written in ({}); choose another --out", above.string(),
                std::strerror(errno));
  }
  root_ = root;
  make_folder(path());
}

void Staging::check(const fs::path& folder, const std::vector<std::string>& names,
                    const std::vector<fs::path>& inputs, bool overwrite) {
  for (const std::string& name : names) check_replaceable(folder / name, inputs, overwrite);
  check_writable_folder(folder, "--out");
}

Staging::~Staging() {
  std::error_code ignored;
  remove_all(root_, ignored);
}

std::vector<fs::path> Staging::commit() {
  std::vector<fs::path> written;
  for (const std::string& name : names_) {
    if (exists(path() / name)) written.push_back(folder_ / name);
  }
  const fs::path folder = weakly_canonical(absolute(folder_ / "x")).parent_path();
  if (!exists(folder)) {
    make_folder(folder.parent_path());
    rename(path(), folder);
    return written;
  }
  // A crash must not leave old weights beside a new config or tokenizer.
  if (names_.size() > 1) remove(folder / names_[0]);
  for (size_t i = names_.size(); i-- > 0;) {
    if (exists(path() / names_[i])) {
      rename(path() / names_[i], folder / names_[i]);
    } else {
      remove(folder / names_[i]);
    }
  }
  return written;
}

fs::path nearest_existing(const fs::path& folder) {
  fs::path above = absolute(folder / "x").parent_path();
  while (!exists(above)) above = above.parent_path();
  return above;
}

void check_writable_folder(const fs::path& folder, std::string_view flag) {
  const fs::path above = nearest_existing(folder);
  const std::string name = folder.empty() ? "." : folder.string();
  if (!is_directory(above)) {
    throw Error("{}: cannot be made a folder, since {} is a file; choose another {}", name,
                above.filename().string(), flag);
  }
  if (access(above.c_str(), W_OK | X_OK) != 0) {
    throw Error("{}: cannot be written in ({}); choose another {}", name, std::strerror(errno),
                flag);
  }
}

std::string output_file_name(const fs::path& out) {
  if (!out.has_filename() || is_directory(out)) {
    throw Error("--out {}: is a folder; give the name of a file", out.string());
  }
  return out.filename();
}

}  // namespace propane::api
