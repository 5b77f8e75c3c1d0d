// The paths of OpenAI's API that the server answers.
#pragma once

#include <mutex>

#include "base/json_writer.h"
#include "commands/text_generator.h"
#include "tools/serve/guard.h"
#include "tools/serve/http_server.h"
#include "tools/serve/scheduler.h"

namespace propane::tools::serve {

class Routes {
 public:
  // The arguments must outlive it.
  Routes(const commands::GenerationOptions& options, const Guard& guard,
         const commands::TextGenerator& generator, Scheduler& scheduler);

  HttpResponse answer(const HttpRequest& request);  // It is an HttpHandler.

 private:
  HttpResponse complete(const HttpRequest& request, bool is_chat);

  const commands::GenerationOptions& options_;
  const Guard& guard_;
  const commands::TextGenerator& generator_;
  Scheduler& scheduler_;
  JsonValue model_;
  std::mutex parsing_;
};

}  // namespace propane::tools::serve
