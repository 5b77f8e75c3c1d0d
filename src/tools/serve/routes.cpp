#include "tools/serve/routes.h"

#include <fmt/format.h>

#include <ctime>

#include "tools/serve/completion_reply.h"
#include "tools/serve/connection.h"

namespace propane::tools::serve {
namespace {

void require_method(const HttpRequest& request, std::string_view method) {
  if ((request.method == "HEAD" ? "GET" : request.method) == method) return;
  throw ApiError(Status::kMethodNotAllowed, fmt::format("this path takes only {}", method));
}

// Returns once the reply is complete, or a chunk cannot be sent. Throws ApiError.
void collect(const HttpRequest& request, Channel& channel, CompletionReply& reply,
             const SendEvent& send) {
  while (!reply.is_complete()) {
    if (request.is_over()) {
      channel.take({});  // A failure that stopped the server says more.
      throw ApiError(Status::kUnavailable, "the server is stopping, or the client hung up");
    }
    for (Channel::Event& event : channel.take(kPollInterval)) {
      for (const std::string& chunk : reply.add(std::move(event))) {
        if (!send(chunk)) return;
      }
    }
  }
}

}  // namespace

Routes::Routes(const commands::GenerationOptions& options, const Guard& guard,
               const commands::TextGenerator& generator, Scheduler& scheduler)
    : options_(options), guard_(guard), generator_(generator), scheduler_(scheduler) {
  model_ = {{"id", options.model},
            {"object", "model"},
            {"created", std::time(nullptr)},
            {"owned_by", "propane"},
            {"max_model_len", generator.context()}};
}

HttpResponse Routes::answer(const HttpRequest& request) {
  const std::string& path = request.path;
  guard_.check_source(request);
  if (path == "/health") {
    require_method(request, "GET");
    const auto [running, waiting] = scheduler_.load();
    return {json_line({{"status", "ok"}, {"running", running}, {"waiting", waiting}})};
  }
  guard_.check_key(request);
  if (const bool is_chat = path == "/v1/chat/completions"; is_chat || path == "/v1/completions") {
    require_method(request, "POST");
    return complete(request, is_chat);
  }
  if (const bool is_list = path == "/v1/models";
      is_list || path == "/v1/models/" + options_.model) {
    require_method(request, "GET");
    const JsonValue list = {{"object", "list"}, {"data", JsonValue::array({model_})}};
    return {json_line(is_list ? list : model_)};
  }
  throw ApiError(Status::kNotFound,
                 "there is no such path or model; use /v1/chat/completions, /v1/completions, "
                 "/v1/models or /health",
                 path.starts_with("/v1/models/") ? "model_not_found" : "unknown_url");
}

HttpResponse Routes::complete(const HttpRequest& request, bool is_chat) {
  CompletionRequest asked = [&] {
    const std::string body = request.read_body();
    // Parsed JSON takes many times the memory of its text, so requests take turns.
    const std::lock_guard lock(parsing_);
    return read_request(body, is_chat, generator_, options_.request, scheduler_.places());
  }();
  CompletionReply reply(asked.form, options_.model, asked.jobs.size());
  const auto channel = scheduler_.submit(std::move(asked.jobs), asked.form.streams);
  if (asked.form.streams) {
    return {.stream = [&request, channel, reply](const SendEvent& send) mutable {
      collect(request, *channel, reply, send);
    }};
  }
  collect(request, *channel, reply, {});
  return {reply.whole()};
}

}  // namespace propane::tools::serve
