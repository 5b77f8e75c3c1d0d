// The program: lists the commands, and turns failures into messages and exit statuses.
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <new>

#include "base/error.h"
#include "base/standard_streams.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/parser.h"
#include "kernels/simd_limit.h"

namespace propane::cli {
namespace {

Command all_commands() {
  Command mil{.name = "mil",
              .summary = "Work with programs in MIL, the Neural Engine's language",
              .example = "propane mil check model.mil --chip m1"};
  mil.commands.push_back(mil_fmt_command());
  mil.commands.push_back(mil_check_command());
  mil.commands.push_back(mil_cost_command());
  mil.commands.push_back(mil_run_command());

  Command root{.name = "propane",
               .summary = "Train language models on the Apple Neural Engine, its emulator or a CPU",
               .example = "propane train --model tiny --data book.txt --out run"};
  root.commands.push_back(train_command());
  root.commands.push_back(watch_command());
  root.commands.push_back(report_command());
  root.commands.push_back(eval_command());
  root.commands.push_back(generate_command());
  root.commands.push_back(chat_command());
  root.commands.push_back(tokenize_command());
  root.commands.push_back(export_command());
  root.commands.push_back(logits_command());
  root.commands.push_back(plan_command());
  root.commands.push_back(mil);
  root.commands.push_back(bench_command());
  root.commands.push_back(doctor_command());
  return root;
}

ExitStatus fail(ExitStatus status, std::string_view kind, std::string_view message) {
  Console().print(fmt::format("{}: {}", kind, message));
  return status;
}

ExitStatus run(int argc, const char* const* argv) {
  try {
    kernels::apply_simd_limit();
    const Command root = all_commands();
    const Command* command = parse(root, argc, argv);
    const ExitStatus status = command != nullptr ? command->run() : kDone;
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw Error("standard output: cannot be written; free some disk space or send it elsewhere");
    }
    return status;
  } catch (const Error& error) {
    return fail(kUserError, "error", error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return fail(kUserError, "error",
                fmt::format("{}: {}; check the path and its permissions", error.path1().string(),
                            error.code().message()));
  } catch (const std::bad_alloc&) {
    return fail(kUserError, "error", "out of memory; use a smaller model, batch or input");
  } catch (const DeviceError& error) {
    return fail(kFailure, "device error", error.what());
  } catch (const std::exception& error) {
    return fail(kFailure, "internal error", error.what());
  }
}

}  // namespace
}  // namespace propane::cli

int main(int argc, char** argv) {
  propane::reserve_standard_streams();
  // Past a limit on file size, a write should fail like any other, and not end the process.
  std::signal(SIGXFSZ, SIG_IGN);
  return propane::cli::run(argc, argv);
}
