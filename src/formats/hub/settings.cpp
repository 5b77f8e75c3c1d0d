#include "formats/hub/settings.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/error.h"
#include "base/mapped_file.h"

namespace propane::formats::hub {
namespace {

namespace fs = std::filesystem;
using Names = std::initializer_list<const char*>;

constexpr const char* kDefaultEndpoint = "https://huggingface.co";

// The first that is set and not empty.
std::string variable(Names names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

fs::path path_variable(Names names, const fs::path& otherwise) {
  const std::string value = variable(names);
  if (value.empty()) return otherwise;
  return value == "~" || value.starts_with("~/") ? variable({"HOME"}) + value.substr(1) : value;
}

bool is_switched_on(Names names) {
  std::string value = variable(names);
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string find_token(const fs::path& file) {
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const std::string source = token.empty() ? file.string() : "HF_TOKEN";
  std::error_code absent;
  if (token.empty() && is_regular_file(file, absent)) token = MappedFile(file).text();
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
                    .offline = is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
                    .ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
                    .ca_folder = variable({"SSL_CERT_DIR"})};
  if (settings.offline) return settings;
  if (settings.endpoint.empty()) settings.endpoint = kDefaultEndpoint;
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    throw Error("HF_ENDPOINT: is not a web address; start it with https://, or unset it");
  }
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.token = find_token(path_variable({"HF_TOKEN_PATH"}, home / "token"));
  return settings;
}

}  // namespace propane::formats::hub
