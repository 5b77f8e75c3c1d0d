#include "tools/serve/api_error.h"

#include "base/json_writer.h"

namespace propane::tools::serve {

std::string ApiError::json() const {
  const auto or_null = [](const std::string& text) {
    return text.empty() ? JsonValue() : JsonValue(text);
  };
  const char* type = status >= Status::kInternalError     ? "server_error"
                     : status == Status::kTooManyRequests ? "rate_limit_error"
                                                          : "invalid_request_error";
  const JsonValue error = {
      {"message", what()}, {"type", type}, {"param", or_null(param)}, {"code", or_null(code)}};
  return json_line({{"error", error}});
}

}  // namespace propane::tools::serve
