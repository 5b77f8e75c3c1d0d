// `propane serve`: a model behind OpenAI's HTTP API.
#pragma once

#include "commands/command.h"

namespace propane::tools::serve {

commands::Command serve_command();

}  // namespace propane::tools::serve
