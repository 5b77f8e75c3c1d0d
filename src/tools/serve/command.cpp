#include "tools/serve/command.h"

#include <algorithm>
#include <cstdlib>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/error.h"
#include "commands/commands.h"
#include "commands/generation_flags.h"
#include "text/chat.h"
#include "tools/serve/completion_request.h"
#include "tools/serve/routes.h"

namespace propane::tools::serve {
namespace {

using namespace commands;

// Each place has a connection, and cpp-httplib 0.11.4 refuses a descriptor past 1,023.
constexpr int64_t kMostQueue = 512;
// With every place taken, these still answer /health and refuse further requests.
constexpr int64_t kSpareConnections = 32;

constexpr const char* kLoopback = "127.0.0.1";

struct ServeOptions : GenerationOptions {
  std::string host = kLoopback;
  int64_t port = 8000;
  std::string api_key;
  int64_t queue = 64;
};

std::string api_key(const ServeOptions& options) {
  const char* variable = std::getenv(kKeyVariable);
  return options.api_key.empty() && variable != nullptr ? variable : options.api_key;
}

// A mistake of the server's own is not left for its clients to find.
void check_settings(const ServeOptions& options, const TextGenerator& generator) {
  const bool chats = options.system || !options.chat_template.empty();
  const text::Chat chat = {{text::make_message("user", "?")}};
  generator.check({chats ? generator.encode(chat, "the shortest chat") : generator.encode(""),
                   options.request});
}

ExitStatus run(const ServeOptions& options, Console& console) {
  exit_on_signal();
#ifdef __GLIBC__
  // Unless it is set, this limit rises, and each thread's heap keeps the largest body that it read.
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
#endif
  // The name has two addresses, and a second server would silently take the other.
  const std::string host = options.host == "localhost" ? kLoopback : options.host;
  const Guard guard(host, api_key(options));
  std::mutex printing;
  const Notify notify = [&printing, print = console.notifier()](const std::string& notice) {
    const std::lock_guard lock(printing);
    print(notice);
  };
  TextGenerator generator(options, notify);
  check_settings(options, generator);
  Scheduler scheduler(generator, options.batch_size + options.queue, notify);
  Routes routes(options, guard, generator, scheduler);
  // A port that is taken is found before the wait for the weights.
  HttpServer server(host, static_cast<int>(options.port));
  generator.load();

  defer_signals();
  const std::string url =
      fmt::format("http://{}:{}/v1", host.find(':') == std::string::npos ? host : "[" + host + "]",
                  server.port());
  const DeviceNames devices = generator.devices();
  console.finish({{"url", url},
                  {"port", server.port()},
                  {"model", options.model},
                  {"context", generator.context()},
                  {"device", devices.decode},
                  {"prefill_device", devices.prefill}},
                 fmt::format("Serving {} on {} at {}\n", options.model, devices.decode, url));
  server.start(scheduler.places() + kSpareConnections,
               [&](const HttpRequest& request) { return routes.answer(request); });
  scheduler.run(stop_requested);
  return kDone;
}

// An empty value is most often a shell variable that was not set.
void add_word(Command& command, const char* name, const char* shown, std::string& target,
              const std::string& help) {
  command
      .custom(name, shown, help,
              [&target](const std::string& word) {
                if (word.empty()) throw Error("is empty; give a value, or leave the flag out");
                target = word;
              })
      .by_default(target);
}

}  // namespace

Command serve_command() {
  Command command{.name = "serve",
                  .summary = "Answer other programs through OpenAI's HTTP API",
                  .example = "propane serve --model HuggingFaceTB/SmolLM2-135M-Instruct"};
  ServeOptions& options = command.bind(run);
  options.batch_size = kDefaultSequences;
  add_model(command, options.model).required();
  add_word(command, "--host", "ADDRESS", options.host,
           "Where to listen; any address but loopback needs --api-key");
  command.integer("--port", options.port, {0, 65535}, "The port; 0 takes any free one");
  add_word(
      command, "--api-key", "KEY", options.api_key,
      fmt::format("The key that clients must send (default: ${}, or else none)", kKeyVariable));
  add_sequences(command, options.batch_size);
  command.integer("--queue", options.queue, {0, kMostQueue},
                  "Replies that may wait their turn; any more are refused");
  command
      .integer("--context", options.context, {0, kMaxSequence},
               "The most tokens of a prompt and its reply")
      .by_default("the model's limit");
  add_chat_flags(command, options);
  add_generation(command, options, kDefaultTextTokens);
  const auto flag = [&](const char* name) {
    return std::ranges::find(command.flags, name, &Flag::names);
  };
  flag("--max-tokens")->default_text += " for a text, and the context for a chat";
  flag("--seed")->help = "For a preset's random weights; each request has a seed of its own";
  return command;
}

}  // namespace propane::tools::serve
