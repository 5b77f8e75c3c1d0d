// The program: lists the commands, and turns failures into messages and exit statuses.
#include <csignal>
#include <cstdio>
#include <new>

#include "base/error.h"
#include "base/standard_streams.h"
#include "cli/parser.h"
#include "commands/commands.h"
#include "kernels/simd_limit.h"
#include "tools/bench/command.h"
#include "tools/compile/compilation.h"
#include "tools/doctor/doctor.h"
#include "tools/serve/command.h"

namespace propane::cli {
namespace {

using namespace commands;

Command all_commands() {
  Command mil = mil_command();
  mil.commands.push_back(tools::mil_compile_command());
  return {.name = "propane",
          .summary = "Train language models on the Apple Neural Engine, its emulator or a CPU",
          .example = "propane train --model tiny --data book.txt --out run",
          .commands = {train_command(), watch_command(), report_command(), eval_command(),
                       generate_command(), chat_command(), tools::serve::serve_command(),
                       tokenize_command(), export_command(), logits_command(), plan_command(),
                       std::move(mil), inspect_command(), tools::bench::bench_command(),
                       tools::doctor_command()}};
}

void add_json(Command& command, bool& json) {
  if (command.run) command.toggle("--json", json, "Print the result as one JSON object");
  for (Command& child : command.commands) add_json(child, json);
}

ExitStatus run(int argc, const char* const* argv) {
  Console console;
  const auto fail = [&](ExitStatus status, std::string_view kind, std::string_view message) {
    console.print(fmt::format("{}: {}", kind, message));
    return status;
  };
  try {
    kernels::apply_simd_limit();
    Command root = all_commands();
    add_json(root, console.wants_json);
    ExitStatus status = kDone;
    if (const Command* command = parse(root, argc, argv))
      command->execute([&] { status = command->run(console); });
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw Error("standard output: cannot be written; free some disk space or send it elsewhere");
    }
    return status;
  } catch (const Interrupted&) {
    return kInterrupted;
  } catch (const Error& error) {
    return fail(kUserError, "error", error.what());
  } catch (const std::bad_alloc&) {
    return fail(kUserError, "error", kOutOfMemory);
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
