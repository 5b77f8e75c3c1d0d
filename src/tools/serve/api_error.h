// A request's failure, with the status and the fields that OpenAI's API gives it.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace propane::tools::serve {

enum class Status {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kMethodNotAllowed = 405,
  kLengthRequired = 411,
  kContentTooLarge = 413,
  kUnsupportedMediaType = 415,
  kTooManyRequests = 429,
  kInternalError = 500,
  kUnavailable = 503,
};

struct ApiError : std::runtime_error {
  ApiError(Status http_status, const std::string& message, std::string error_code = "",
           std::string parameter = "")
      : std::runtime_error(message),
        status(http_status),
        code(std::move(error_code)),
        param(std::move(parameter)) {}

  // Returns the body of the response.
  [[nodiscard]] std::string json() const;

  Status status;
  std::string code;   // It may be empty.
  std::string param;  // It names the request's field that is at fault, if one is.
};

}  // namespace propane::tools::serve
