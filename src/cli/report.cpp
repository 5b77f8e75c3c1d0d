// `propane report`
#include "monitor/report/report.h"

#include <fmt/format.h>

#include <memory>

#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/signals.h"
#include "commands/shared_flags.h"
#include "text/printable.h"

namespace propane::cli {
namespace {

struct Options {
  std::vector<std::string> folders;
  std::filesystem::path out;
  bool json = false;
};

ExitStatus report(const Options& options) {
  exit_on_signal();
  const std::vector<monitor::RunView> runs = monitor::read_runs(options.folders);
  const std::string out = options.out.empty() ? monitor::default_report_path() : options.out;
  monitor::write_report(out, monitor::make_report(runs));

  Console console;
  JsonValue objects = JsonValue::array();
  for (const monitor::RunView& run : runs) {
    for (const std::string& problem : run.problems) console.print("note: " + problem);
    objects.push_back(run.as_json());
  }
  print_result(options.json ? json_line({{"out", out}, {"runs", objects}}) + "\n"
                            : fmt::format("wrote {}\n", text::printable_line(out)));
  return kDone;
}

}  // namespace

Command report_command() {
  auto options = std::make_shared<Options>();
  Command command{.name = "report",
                  .summary = "Compare training runs on one HTML page",
                  .example = "propane report run-a run-b --out report.html"};
  command.texts("DIR", options->folders, "The --out of each run").required();
  command.flags.back().value_name = "PATH";
  command.path("--out", options->out, "The page to write").default_text = monitor::kDefaultReport;
  add_json(command, options->json);
  command.run = [options] { return report(*options); };
  return command;
}

}  // namespace propane::cli
