#include "formats/hub/client.h"

#include <curl/curl.h>

#include <exception>
#include <new>

#include "base/error.h"
#include "base/text_input.h"

namespace propane::formats::hub {
namespace {

constexpr int kMaxRedirects = 20;

// Returns, say, "https://host:443", or an empty string unless `url` is a web address.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owned(text, curl_free);
    return ascii_lower(text != nullptr ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

struct Transfer {
  CURL* curl;
  const Client::Sink* sink;
  Response response;
  std::exception_ptr thrown;  // Exceptions must not pass through libcurl.

  [[nodiscard]] int status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }
};

size_t on_header(char* data, size_t /*one*/, size_t size, void* context) {
  std::string_view line(data, size);
  line = line.substr(0, line.find_last_not_of(" \t\r\n") + 1);
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const size_t value = std::min(line.find_first_not_of(" \t", colon + 1), line.size());
    static_cast<Transfer*>(context)
        ->response.headers[ascii_lower(std::string(line.substr(0, colon)))] = line.substr(value);
  }
  return size;
}

size_t on_body(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  const int status = transfer.status();
  try {
    if (transfer.sink != nullptr && (status == 200 || status == 206)) {
      (*transfer.sink)(status, {data, size});
    }
  } catch (...) {
    transfer.thrown = std::current_exception();
    return 0;
  }
  return size;
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

bool Response::is_passing_fault() const {
  if (!failure.empty()) return !is_hopeless;
  return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

std::string Response::problem() const {
  if (!failure.empty()) return failure;
  const std::string message = header("x-error-message").substr(0, 200);
  return fmt::format("HTTP status {}{}{}", status, message.empty() ? "" : ": ", message);
}

Client::Client(Settings settings)
    : settings_(std::move(settings)),
      origin_(origin_of(settings_.endpoint)),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) throw std::bad_alloc();
  if (origin_.empty()) throw Error("HF_ENDPOINT: is not a web address; correct it, or unset it");
}

Response Client::head(const std::string& path, int timeout_s) { return follow(path, {timeout_s}); }

Response Client::get(const std::string& path, int64_t offset, const Sink& sink) {
  return follow(path, {settings_.download_timeout_s, offset, &sink});
}

Client::Diagnosis Client::diagnose(const Response& response) const {
  const auto because = [&](std::string_view cause, std::string remedy) {
    return Diagnosis{fmt::format("{} ({})", cause, response.problem()), std::move(remedy)};
  };
  if (response.status == 429) {
    return because("the hub limits the rate of requests",
                   "try again later, or log in for a higher limit");
  }
  if (!response.failure.empty() || response.status == 408 || response.status >= 500) {
    return because(fmt::format("the hub at {} cannot be reached", origin_),
                   "check the network, any proxy and HF_ENDPOINT, or raise HF_HUB_ETAG_TIMEOUT");
  }
  if (response.status == 401 && !settings_.token.empty()) {
    return because("the access token has expired or is not valid",
                   "run `hf auth login`, or set HF_TOKEN to a new one");
  }
  const std::string log_in = settings_.withholds_token ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN"
                             : settings_.token.empty() ? "set HF_TOKEN to an access token"
                                                       : "check that the access token may read it";
  if (response.header("x-error-code") == "GatedRepo") {
    return because("the model is gated", "accept its terms on its hub page, and " + log_in);
  }
  if (response.status == 403) {
    return because("the hub refuses access to it", "if it is gated or private, " + log_in);
  }
  // To a stranger, the hub answers 401 for a private model and a missing one alike.
  return because("the hub has no such model",
                 "check the name or path, and if the model is private, " + log_in);
}

// We follow redirects, as libcurl's versions differ in which hosts they trust with a header.
Response Client::follow(const std::string& path, const Request& request) {
  std::string url = settings_.endpoint + path;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    Response response = send(url, request);
    char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (!response.failure.empty() || next == nullptr) return response;
    if (request.sink == nullptr && response.headers.contains("x-linked-etag")) return response;
    url = next;
    if (origin_of(url).empty())
      return {.failure = "a redirect to something that is not HTTP", .is_hopeless = true};
  }
  return {.failure = "too many redirects", .is_hopeless = true};
}

Response Client::send(const std::string& url, const Request& request) {
  const auto [timeout_s, offset, sink] = request;
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  Transfer transfer{curl, sink};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, sink == nullptr ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "propane");
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, long{timeout_s});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{timeout_s});
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  const auto set_text = [&](CURLoption option, const std::string& text) {
    if (!text.empty()) curl_easy_setopt(curl, option, text.c_str());
  };
  set_text(CURLOPT_CAINFO, settings_.ca_file);
  set_text(CURLOPT_CAPATH, settings_.ca_folder);
  if (origin_of(url).starts_with("http:")) set_text(CURLOPT_PROXY, settings_.http_proxy);
  set_text(CURLOPT_RANGE, offset > 0 ? fmt::format("{}-", offset) : "");
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
  if (!settings_.token.empty() && origin_of(url) == origin_) {
    headers.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + settings_.token).c_str()));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  }

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  transfer.response.status = transfer.status();
  if (code != CURLE_OK) transfer.response.failure = curl_easy_strerror(code);
  transfer.response.is_hopeless =
      code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  return std::move(transfer.response);
}

}  // namespace propane::formats::hub
