// The commands, each defined in a file of its own and listed in main.cpp.
#pragma once

#include "cli/command.h"

namespace propane::cli {

Command train_command();
Command watch_command();
Command report_command();
Command eval_command();
Command generate_command();
Command chat_command();
Command tokenize_command();
Command export_command();
Command logits_command();
Command plan_command();
Command bench_command();
Command doctor_command();
Command mil_fmt_command();
Command mil_check_command();
Command mil_cost_command();
Command mil_run_command();

}  // namespace propane::cli
