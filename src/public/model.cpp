// propane::Model, on the generator that the commands use.
#include <mutex>
#include <set>

#include "base/error.h"
#include "commands/export.h"
#include "commands/generate.h"
#include "text/chat.h"
#include "text/utf8.h"
// This is last, for the sake of propane/propane.h.
#include "public/calls.h"

namespace propane {
inline namespace v1 {
namespace {

using calls::Relay;
using commands::Command;
using commands::Flag;

// A call may give these flags of the model anew.
const std::set<std::string> kOfOneCall = {"max-tokens", "temperature", "top-k",
                                          "top-p",      "min-p",       "repetition-penalty",
                                          "stop",       "seed",        "threads"};

std::string checked(const std::string& text, const std::string& name) {
  if (text::valid_utf8_prefix(text) == text.size()) return text;
  throw Error("{}: is not UTF-8 text; convert it", name);
}

commands::Prompt encode(const commands::TextGenerator& model, const std::vector<Message>& messages,
                        const std::string& name) {
  if (messages.empty() || messages.back().role == "assistant")
    throw Error("{}: has no message to answer; end it with one of the user's", name);
  data::Row row{.kind = data::Row::Kind::kChat};
  for (const auto& [role, content] : messages)
    row.chat.messages.push_back(text::make_message(checked(role, name), checked(content, name)));
  return model.encode(row, name);
}

commands::Prompt encode(const commands::TextGenerator& model, const std::string& text, bool is_chat,
                        const std::string& name) {
  return is_chat ? encode(model, {{"user", text}}, name) : model.encode(checked(text, name), name);
}

BatchCallbacks for_one(const GenerateCallbacks& callbacks) {
  return {[&](size_t /*index*/, const std::string& piece) {
            return !callbacks.on_text || callbacks.on_text(piece);
          },
          callbacks.on_notice, callbacks.should_stop};
}

}  // namespace

class __attribute__((visibility("hidden"))) Model::Loaded {
 public:
  Loaded(const Options& options, const OnNotice& on_notice) {
    commands::GenerateOptions settings;
    Command command{.name = "generate"};
    add_generate_flags(command, settings);
    add_sequences(command, settings.batch_size = commands::kDefaultSequences);
    std::erase_if(command.flags,
                  [](const Flag& flag) { return flag.key() == "prompt" || flag.key() == "chat"; });
    Relay relay;
    call(command, options, relay, relay.notifier(on_notice, {}), [&] {
      generator.emplace(settings, [this](const std::string& notice) { notify_(notice); }).load();
    });
    threads_ = *command.threads;
    for (const Flag& flag : command.flags) {
      if (!kOfOneCall.contains(flag.key())) fixed_.insert(flag.key());
    }
  }

  // Acts as calls::run, in its turn. Those flags of `command` that loading has settled are refused,
  // but for `own`.
  void call(Command& command, const Options& options, const Relay& relay, Notify notify,
            const std::function<void()>& work, std::string_view own = "") {
    for (Flag& flag : command.flags) {
      if (!fixed_.contains(flag.key()) || flag.key() == own) continue;
      flag.is_required = false;
      flag.set = [](const std::string& /*value*/) {
        throw Error("is settled when the model is loaded; give it to the Model");
      };
    }
    *command.threads = threads_;
    const std::scoped_lock turn(mutex_);
    if (notify_) {
      throw Exception(Exception::Kind::kInvalid,
                      "a callback cannot use the model that called it; use it afterwards");
    }
    const struct Forget {
      Notify& notify;
      ~Forget() { notify = nullptr; }
    } forget{notify_ = std::move(notify)};
    calls::run(command, options, relay, work);
  }

  using Encode = std::function<commands::Prompt(size_t index, bool is_chat)>;
  std::vector<GenerateResult> write(size_t count, const Encode& encode, const Options& options,
                                    const BatchCallbacks& callbacks);

  std::optional<commands::TextGenerator> generator;

 private:
  std::recursive_mutex mutex_;
  Notify notify_;  // It is that of the call under way, if any.
  std::optional<int64_t> threads_;
  std::set<std::string> fixed_;
};

std::vector<GenerateResult> Model::Loaded::write(size_t count, const Encode& encode,
                                                 const Options& options,
                                                 const BatchCallbacks& callbacks) {
  commands::TextGenerator& model = generator.value();
  commands::GenerateOptions settings;
  settings.request = model.options().request;
  settings.request.stops.clear();  // A call's own would be added to the model's.
  Command command{.name = "generate"};
  add_generate_flags(command, settings);
  std::erase_if(command.flags, [](const Flag& flag) { return flag.key() == "prompt"; });
  Relay relay;
  relay.end_set_up();
  std::vector<GenerateResult> results(count);
  call(command, options, relay, relay.notifier(callbacks.on_notice, {}), [&] {
    if (settings.request.stops.empty()) settings.request.stops = model.options().request.stops;
    std::vector<commands::TextJob> jobs(count);
    for (size_t i = 0; i < count; ++i) {
      const auto on_text = [&, i](const std::string& piece) {
        return !callbacks.on_text || callbacks.on_text(i, piece);
      };
      commands::TextJob& job = jobs[i];
      job = {.prompt = encode(i, settings.chat),
             .request = settings.request,
             .hooks = calls::relay_text(relay, {on_text, {}, callbacks.should_stop}),
             .on_done = [&, i](const auto& done) { results[i] = calls::result_of(done); }};
      job.slides = model.options().slides(job.prompt);
      model.check(job);
      results[i] = calls::result_of(
          {{}, job.prompt.ids, "", commands::Finish::kInterrupted, model.devices()});
    }
    // A stop must not wait for the prompts that have not started, as it would in run().
    try {
      for (size_t next = 0; !model.is_idle() || (next < count && !relay.stopping()); model.step()) {
        while (next < count && model.has_room() && !relay.stopping())
          model.start(std::move(jobs[next++]));
      }
    } catch (...) {
      // The jobs that have started refer to this call.
      for (relay.stop(); !model.is_idle();) model.step();
      throw;
    }
  });
  return results;
}

Model::Model(const Options& options, const OnNotice& on_notice)
    : loaded_(std::make_unique<Loaded>(options, on_notice)) {}
Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

Model::Loaded& Model::loaded() const {
  if (loaded_) return *loaded_;
  throw Exception(Exception::Kind::kInvalid, "this Model was moved from; use the new one");
}

GenerateResult Model::generate(const std::string& prompt, const Options& options,
                               const GenerateCallbacks& callbacks) {
  return generate_batch({prompt}, options, for_one(callbacks)).front();
}

std::vector<GenerateResult> Model::generate_batch(const std::vector<std::string>& prompts,
                                                  const Options& options,
                                                  const BatchCallbacks& callbacks) {
  const auto prompt = [&](size_t i, bool is_chat) {
    return encode(loaded().generator.value(), prompts[i], is_chat,
                  prompts.size() == 1 ? "the prompt" : fmt::format("prompts[{}]", i));
  };
  return loaded().write(prompts.size(), prompt, options, callbacks);
}

GenerateResult Model::chat(const std::vector<Message>& messages, const Options& options,
                           const GenerateCallbacks& callbacks) {
  const auto prompt = [&](size_t /*index*/, bool /*is_chat*/) {
    return encode(loaded().generator.value(), messages, "the chat");
  };
  return loaded().write(1, prompt, options, for_one(callbacks)).front();
}

EvaluateResult Model::evaluate(const Options& options, const EvaluateCallbacks& callbacks) {
  commands::EvalOptions settings;
  Command command{.name = "eval"};
  add_eval_flags(command, settings);
  Relay relay;
  const Notify notify = relay.notifier(callbacks.on_notice, {});
  EvaluateResult result;
  const auto work = [&] {
    result = calls::result_of(evaluate_model(loaded().generator.value(), settings, notify,
                                             calls::relay_scoring(relay, callbacks)));
  };
  loaded().call(command, options, relay, notify, work, "batch-size");
  return result;
}

std::vector<std::filesystem::path> Model::export_to(const Options& options,
                                                    const ExportCallbacks& callbacks) {
  commands::ModelOptions settled;
  commands::ExportOptions settings;
  Command command{.name = "export"};
  add_model_flags(command, settled);
  add_export_flags(command, settings);
  Relay relay;
  const Notify notify = relay.notifier(callbacks.on_notice, {});
  std::vector<std::filesystem::path> files;
  loaded().call(command, options, relay, notify, [&] {
    files = export_model(loaded().generator.value().parts(), settings,
                         {notify, [] {}, calls::relay_progress(relay, callbacks.on_progress)});
  });
  return files;
}

}  // namespace v1
}  // namespace propane
