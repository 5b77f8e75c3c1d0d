#include "formats/hub/settings.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "base/text_input.h"

namespace propane::formats::hub {
namespace {

namespace fs = std::filesystem;
using Names = std::initializer_list<const char*>;

constexpr const char* kDefaultEndpoint = "https://huggingface.co";
constexpr int kDefaultTimeoutSeconds = 10;

// Returns the first variable that is set and not empty.
std::string variable(Names names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

// Acts as Python's os.path.expandvars: $NAME and ${NAME} are replaced if they are set.
std::string expand_variables(std::string text) {
  constexpr const char* kLetters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  for (size_t at = 0; (at = text.find('$', at)) != std::string::npos;) {
    const size_t brace = text[at + 1] == '{' ? 1 : 0;
    const size_t start = at + 1 + brace;
    const size_t end = std::min(text.find_first_not_of(kLetters, start), text.size());
    const char* value = std::getenv(text.substr(start, end - start).c_str());
    if (value == nullptr || (brace == 1 && text[end] != '}')) {
      ++at;
    } else {
      text.replace(at, end + brace - at, value);
      at += std::string_view(value).size();
    }
  }
  return text;
}

fs::path path_variable(Names names, const fs::path& otherwise) {
  std::string value = variable(names);
  if (value.empty()) return otherwise;
  if (value == "~" || value.starts_with("~/")) value.replace(0, 1, variable({"HOME"}));
  return expand_variables(value);
}

int timeout_variable(const char* name) {
  const std::string text = variable({name});
  const char* end = text.data() + text.size();
  int64_t seconds = 0;
  if (std::from_chars(text.data(), end, seconds).ptr != end || seconds < 0) {
    throw Error("{}: is '{}'; give a whole number of seconds", name, text);
  }
  constexpr int64_t kLongest = 2'000'000;  // libcurl counts milliseconds in an int.
  return seconds == 0 ? kDefaultTimeoutSeconds : static_cast<int>(std::min(seconds, kLongest));
}

bool is_switched_on(Names names) {
  const std::string value = ascii_lower(variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string find_token(const fs::path& file) {
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const std::string source = token.empty() ? file.string() : "HF_TOKEN";
  std::error_code absent;
  if (token.empty() && is_regular_file(file, absent)) token = read_text(file);
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  // It goes into a header, where a line end would start another.
  if (std::any_of(token.begin(), token.end(), [](char c) { return c <= ' ' || c > '~'; })) {
    throw Error("{}: is not one word of ASCII; give the access token alone", source);
  }
  return token;
}

}  // namespace

Settings Settings::from_environment() {
  const fs::path caches =
      path_variable({"XDG_CACHE_HOME"}, fs::path(variable({"HOME"})) / ".cache");
  const fs::path home = path_variable({"HF_HOME"}, caches / "huggingface");
  Settings settings{.endpoint = variable({"HF_ENDPOINT"}),
                    .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
                    .withholds_token = is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}),
                    .offline = is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
                    .uses_symlinks = !is_switched_on({"HF_HUB_DISABLE_SYMLINKS"}),
                    .shows_progress = !is_switched_on({"HF_HUB_DISABLE_PROGRESS_BARS"}),
                    .head_timeout_s = timeout_variable("HF_HUB_ETAG_TIMEOUT"),
                    .download_timeout_s = timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT"),
                    .ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
                    .ca_folder = variable({"SSL_CERT_DIR"})};
  if (settings.offline) return settings;
  if (settings.endpoint.empty()) settings.endpoint = kDefaultEndpoint;
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    throw Error("HF_ENDPOINT: is not a web address; start it with https://, or unset it");
  }
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!settings.withholds_token) {
    settings.token = find_token(path_variable({"HF_TOKEN_PATH"}, home / "token"));
  }
  // Python ignores the capitals in a CGI script, where a request's header can set them.
  if (std::getenv("http_proxy") == nullptr && std::getenv("REQUEST_METHOD") == nullptr) {
    settings.http_proxy = variable({"HTTP_PROXY"});
  }
  return settings;
}

}  // namespace propane::formats::hub
