#include "public/calls.h"

#include "base/error.h"
#include "public/entry.h"

namespace propane::calls {

void run(const commands::Command& command, const Options& options, const Relay& relay,
         const std::function<void()>& work) {
  try {
    entry::prepare_process();
    std::vector<std::pair<std::string, std::string>> values;
    values.reserve(options.size());
    for (const Option& option : options) values.emplace_back(option.name, option.value);
    command.set_by_name(values);
    command.execute(work);
  } catch (const Abandoned&) {
    relay.rethrow();
  } catch (const Error& error) {
    throw Exception(Exception::Kind::kInvalid, error.what());
  } catch (const DeviceError& error) {
    throw Exception(Exception::Kind::kDevice, error.what());
  }
  relay.rethrow();
}

std::function<void(int64_t, int64_t)> relay_progress(
    Relay& relay, const std::function<void(int64_t, int64_t)>& on_progress) {
  return [&](int64_t done, int64_t total) {
    relay.call(on_progress, done, total);
    if (relay.stopping()) throw Abandoned{};
  };
}

commands::OnScoring relay_scoring(Relay& relay, const EvaluateCallbacks& callbacks) {
  return [report = relay_progress(relay, callbacks.on_progress)](
             std::string_view /*unit*/, int64_t done, int64_t total) { report(done, total); };
}

commands::GenerationHooks relay_text(Relay& relay, GenerateCallbacks callbacks) {
  const auto on_text = [&relay, given = std::move(callbacks.on_text)](const std::string& piece) {
    relay.end_set_up();
    if (!piece.empty() && !relay.stopping()) relay.call(given, piece);
  };
  return {on_text,
          [&relay, given = std::move(callbacks.should_stop)] { return relay.poll(given); }};
}

EvaluateResult result_of(const commands::EvalResult& done) {
  return {done.loss, done.tokens, done.device, done.accuracy, done.exact_match};
}

GenerateResult result_of(const commands::GenerateResult& done) {
  return {done.text, done.ids, done.prompt_ids, std::string(name_of(done.finish)),
          done.devices.decode};
}

}  // namespace propane::calls
