// The syntax is that of parser/parser.go and template/template.go in Ollama 0.24.
#include "commands/modelfile.h"

#include <utf8proc.h>

#include <set>

#include "base/atomic_file.h"
#include "base/error.h"
#include "commands/seal.h"
#include "generate/generation_config.h"
#include "text/chat.h"
#include "text/chat_template.h"
#include "text/utf8.h"

namespace propane::commands {
namespace {

namespace fs = std::filesystem;

constexpr Seal kSeal{"# ", ""};

// These characters are for private use, and so in no template.
constexpr const char *kSystem = "\uE000", *kUser = "\uE001", *kReply = "\uE002";

// Ollama's templates are Go's, not Jinja. One is made of what the model's own writes around the
// messages.
struct ChatForm {
  std::string start;  // This opens a chat with no system message, and may hold a default one.
  std::string before_system, after_system;
  std::string before_reply, after_reply;
  std::string end;  // This follows the last request.
};

// Renders messages whose texts are the probes, and returns the texts around those. Throws Error.
std::vector<std::string> texts_around(const text::ChatTemplate& chat_template,
                                      const std::vector<std::string>& probes) {
  text::Chat chat;
  for (const std::string& probe : probes) {
    const char* role = probe == kSystem ? "system" : probe == kUser ? "user" : "assistant";
    chat.messages.push_back(text::make_message(role, probe));
  }
  std::vector<std::string> texts = {chat_template.prompt(chat)};
  for (const std::string& probe : probes) {
    const size_t at = texts.back().find(probe);
    if (at == std::string::npos) throw Error("it drops or moves a message");
    std::string rest = texts.back().substr(at + probe.size());
    texts.back().resize(at);
    texts.push_back(std::move(rest));
  }
  return texts;
}

// Throws Error unless the template writes every turn alike.
ChatForm find_form(const text::ChatTemplate& chat_template) {
  const auto turn = texts_around(chat_template, {kUser, kReply, kUser});
  // A template that takes no system message gets it at the start of the first request.
  ChatForm form{turn[0], turn[0], "\n\n", turn[1], turn[2], turn[3]};
  const auto require = [&](const std::vector<std::string>& probes,
                           const std::vector<std::string>& texts) {
    if (texts_around(chat_template, probes) != texts) throw Error("its turns are not all alike");
  };
  require({kUser}, {form.start, form.end});
  std::vector<std::string> probes = {kUser, kReply, kUser, kReply, kUser};
  std::vector texts = {form.start,        form.before_reply, form.after_reply,
                       form.before_reply, form.after_reply,  form.end};
  require(probes, texts);
  try {
    const auto first = texts_around(chat_template, {kSystem, kUser});
    form.before_system = first[0];
    form.after_system = first[1];
  } catch (const Error&) {
    return form;
  }
  probes.insert(probes.begin(), kSystem);
  texts[0] = form.after_system;
  texts.insert(texts.begin(), form.before_system);
  require(probes, texts);
  return form;
}

// Writes text as a string constant of Go's. Ollama drops whatever it deems unprintable from a
// Modelfile, and ends a value at quotes before a line end, so all is ASCII on one line.
std::string constant(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    out += c == '\n'                   ? "\\n"
           : c == '"' || c == '\\'     ? std::string{'\\', c}
           : byte < ' ' || byte >= 127 ? fmt::format("\\x{:02x}", byte)
                                       : std::string(1, c);
  }
  return "{{ \"" + out + "\" }}";
}

std::string go_template(ChatForm form, const formats::Vocabulary& vocabulary) {
  for (std::string* start : {&form.start, &form.before_system}) {
    // Ollama adds the BOS as it tokenizes.
    const std::string bos = vocabulary.adds_bos ? vocabulary.tokens.at(*vocabulary.bos).text : "";
    if (start->starts_with(bos)) start->erase(0, bos.size());
  }
  return "{{ if .System }}" + constant(form.before_system) + "{{ .System }}" +
         constant(form.after_system) + "{{ else }}" + constant(form.start) + "{{ end }}\n" +
         "{{- $last := \"\" }}{{ range .Messages }}{{ if ne .Role \"system\" }}\n" +
         "{{- if eq .Role \"assistant\" }}" + constant(form.before_reply) + "\n" +
         "{{- else if $last }}" + constant(form.after_reply) + "{{ end }}\n" +
         "{{- .Content }}{{ $last = .Role }}{{ end }}{{ end }}\n" +
         "{{- if ne $last \"assistant\" }}" + constant(form.end) + "{{ end }}";
}

// Other values have no escapes, so some texts cannot be written. Go deems printable the letters,
// marks, numbers, punctuation and symbols.
std::optional<std::string> quoted(const std::string& text) {
  if (text::valid_utf8_prefix(text) < text.size() || text.find(R"(""")") != std::string::npos)
    return std::nullopt;
  for (std::string_view rest = text; !rest.empty();) {
    const auto [code, size] = text::first_character(rest);
    const char kind = *utf8proc_category_string(static_cast<utf8proc_int32_t>(code));
    if ((kind == 'C' || kind == 'Z') && code != ' ' && code != '\n' && code != '\t')
      return std::nullopt;
    rest.remove_prefix(size);
  }
  return fmt::format("{0}{1}{0}", text.find('"') != std::string::npos ? R"(""")" : "\"", text);
}

// The template has the default system message too, but Ollama may prefer the GGUF's own template,
// which lacks one that came from training.
std::string system_line(const ChatForm& form) {
  const size_t around = form.before_system.size() + form.after_system.size();
  if (form.start.size() <= around || !form.start.starts_with(form.before_system) ||
      !form.start.ends_with(form.after_system))
    return "";
  const auto value =
      quoted(form.start.substr(form.before_system.size(), form.start.size() - around));
  return value ? "SYSTEM " + *value + "\n" : "";
}

// Ollama has other defaults for sampling than propane, so all are spelt out.
std::string sampling_lines(const ModelSource& model, std::vector<std::string>& stops) {
  const generate::Decoding decoding = generate::choose_decoding({}, model.generation_settings(), 1);
  stops.insert(stops.end(), decoding.stops.begin(), decoding.stops.end());
  const generate::Settings& s = decoding.settings;
  return fmt::format(
      "PARAMETER temperature {}\nPARAMETER top_k {}\nPARAMETER top_p {}\nPARAMETER min_p {}\n"
      "PARAMETER repeat_penalty {}\n{}",
      s.temperature, s.top_k, s.top_p, s.min_p, s.repetition_penalty,
      s.repetition_penalty == 1 ? "" : "PARAMETER repeat_last_n -1\n");
}

std::string describe(const formats::Vocabulary& vocabulary, const ModelSource& model,
                     const TokenizerSource& tokenizer, const Notify& notify) {
  std::string lines;
  std::vector<std::string> stops;
  for (const int64_t id : vocabulary.ends) {
    const auto& token = vocabulary.tokens.at(id);
    if (token.role == formats::Vocabulary::kControl) stops.push_back(token.text);
  }
  const auto add = [&](const char* part, const auto& write) {
    try {
      lines += write();
    } catch (const Error& error) {
      notify(fmt::format("the Modelfile lacks the model's {}: {}", part, error.what()));
    }
  };
  add("chat template", [&]() -> std::string {
    if (vocabulary.chat_template.empty()) return "TEMPLATE \"{{ .Prompt }}\"\n";
    const text::ChatTemplate chat_template(tokenizer.chat_settings());
    if (std::string mark = chat_template.closing_mark(); !mark.empty()) stops.push_back(mark);
    const ChatForm form = find_form(chat_template);
    return R"(TEMPLATE """)" + go_template(form, vocabulary) + "\"\"\"\n" + system_line(form);
  });
  add("settings for sampling", [&] { return sampling_lines(model, stops); });
  for (const std::string& stop : std::set(stops.begin(), stops.end())) {
    add("stop text", [&] {
      if (const auto value = quoted(stop)) return "PARAMETER stop " + *value + "\n";
      throw Error("Ollama cannot read {}", to_json(stop));
    });
  }
  return lines;
}

}  // namespace

void stage_modelfile(const fs::path& gguf, const fs::path& staging,
                     const formats::Vocabulary& vocabulary, const ModelSource& model,
                     const TokenizerSource& tokenizer, const Notify& notify) {
  const fs::path name = (gguf.extension() == ".gguf" ? gguf.stem() : gguf.filename()) +=
      ".Modelfile";
  const fs::path target = gguf.parent_path() / name;
  const std::optional<std::string> from = quoted("./" + gguf.filename().string());
  if (!kSeal.may_replace(target)) {
    notify(fmt::format("{} is yours, and stays as it is; remove it to get a new one",
                       target.string()));
  } else if (!from) {
    notify("there is no Modelfile, since Ollama cannot read the export's name");
  } else {
    write_file(staging / name, kSeal.add_to("FROM " + *from + "\n" +
                                            describe(vocabulary, model, tokenizer, notify)));
  }
}

}  // namespace propane::commands
