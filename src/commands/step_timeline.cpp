#include "commands/step_timeline.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/staged_folder.h"
#include "runtime/trace_file.h"
#include "train/run_folder.h"

namespace propane::commands {
namespace {

namespace fs = std::filesystem;

std::string engine_track(const Device& device) {
  if (device.name() == "cpu") return "";
  if (device.name() == "emu") return "emulator";
  return device.name() == "ane" ? "Neural Engine" : device.name();
}

}  // namespace

void check_trace(const TrainOptions& options) {
  if (options.trace.empty()) return;
  const auto refuse = [&](std::string_view cause) {
    throw Error("--trace {}: {}; choose another path", options.trace.string(), cause);
  };
  runtime::TraceFile::check_replaceable(options.trace);
  const fs::path file = resolved(options.trace), out = resolved(options.out);
  if (!options.trace.has_filename() || is_within(out, file)) refuse("names a folder");
  for (const std::string& name : train::RunFolder::entry_names(out)) {
    if (is_within(file, out / name) || file == (out / name).concat(".tmp")) {
      refuse("is a name that the run itself uses");
    }
  }
  if (is_within(file, resolved(options.data))) refuse("is in --data, and would be read as data");
  if (!exists(file.parent_path()) && is_within(out, file.parent_path())) return;  // Yet to be made.
  const fs::path needed = exists(file) ? file : file.parent_path() / "";
  if (access(needed.c_str(), W_OK) != 0) {
    refuse(fmt::format("cannot be written ({})", std::strerror(errno)));
  }
}

void start_trace(const TrainOptions& options, const Device& device, runtime::Session& session,
                 const Notify& notify) {
  if (options.trace.empty()) return;
  const auto file = std::make_shared<runtime::TraceFile>(options.trace, device.description(),
                                                         engine_track(device), notify);
  session.timeline().listen([file](std::span<const runtime::Span> spans) { file->add(spans); });
}

}  // namespace propane::commands
