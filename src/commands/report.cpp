// `propane report`
#include "monitor/report/report.h"

#include <fmt/format.h>

#include "commands/commands.h"
#include "text/printable.h"

namespace propane::commands {
namespace {

struct Options {
  std::vector<std::string> folders;
  std::filesystem::path out;
};

ExitStatus run(const Options& options, Console& console) {
  exit_on_signal();
  const std::vector<monitor::RunView> runs = monitor::read_runs(options.folders);
  const std::string out = options.out.empty() ? monitor::default_report_path() : options.out;
  monitor::write_report(out, monitor::make_report(runs));

  JsonValue objects = JsonValue::array();
  for (const monitor::RunView& run : runs) {
    for (const std::string& problem : run.problems) console.print("note: " + problem);
    objects.push_back(run.as_json());
  }
  return console.finish({{"out", out}, {"runs", objects}},
                        fmt::format("wrote {}\n", text::printable_line(out)));
}

}  // namespace

Command report_command() {
  Command command{.name = "report",
                  .summary = "Compare training runs on one HTML page",
                  .example = "propane report run-a run-b --out report.html"};
  Options& options = command.bind(run);
  command.texts("DIR", options.folders, "The --out of each run").required().shown_as("PATH");
  command.path("--out", options.out, "The page to write").by_default(monitor::kDefaultReport);
  return command;
}

}  // namespace propane::commands
