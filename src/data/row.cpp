#include "data/row.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "base/text_input.h"
#include "data/messages.h"

namespace propane::data {
namespace {

using jinja::Value;
using Holds = Value::Kind;

enum class Use {
  kIds,
  kLabels,
  kAttention,
  kMask,
  kText,
  kMessages,
  kSystem,
  kHistory,
  kRequest,
  kContext,
  kReply,
  kTools,
  kFunctions,
  kVariables,
  kVerdict,
  kPreference,
  kMedia,
};

struct Known {
  std::string_view name;
  Use use;
};

// These fields bear on training, in any of the common forms. The parts of a prompt are joined in
// this order, and of several replies the first counts. All other fields are notes about a row.
constexpr auto kKnown = std::to_array<Known>({
    {"input_ids", Use::kIds},
    {"labels", Use::kLabels},
    {"attention_mask", Use::kAttention},
    {"completion_mask", Use::kMask},
    {"assistant_masks", Use::kMask},
    {"loss_mask", Use::kMask},
    {"text", Use::kText},
    {"messages", Use::kMessages},
    {"conversations", Use::kMessages},
    {"conversation", Use::kMessages},
    {"system", Use::kSystem},
    {"system_prompt", Use::kSystem},
    {"history", Use::kHistory},
    {"instruction", Use::kRequest},
    {"prompt", Use::kRequest},
    {"question", Use::kRequest},
    {"query", Use::kRequest},
    {"problem", Use::kRequest},
    {"input", Use::kRequest},
    {"context", Use::kContext},
    {"completion", Use::kReply},
    {"output", Use::kReply},
    {"response", Use::kReply},
    {"solution", Use::kReply},
    {"answer", Use::kReply},
    {"tools", Use::kTools},
    {"functions", Use::kFunctions},
    {"chat_template_kwargs", Use::kVariables},
    {"label", Use::kVerdict},
    {"kto_tag", Use::kVerdict},
    {"weight", Use::kVerdict},
    {"chosen", Use::kPreference},
    {"image", Use::kMedia},
    {"images", Use::kMedia},
    {"audio", Use::kMedia},
    {"audios", Use::kMedia},
    {"video", Use::kMedia},
    {"videos", Use::kMedia},
});

constexpr int64_t kIgnoredLabel = -100;  // PyTorch's ignore_index.

std::string key_of(const std::string& name) {
  std::string key = ascii_lower(std::string(jinja::strip(name)));
  std::ranges::replace(key, ' ', '_');
  return key;
}

struct Field {
  Known known;
  Value value;

  [[nodiscard]] std::string name() const { return to_json(known.name); }
  [[nodiscard]] const std::string& text() const {
    if (!value.is(Holds::kString)) refuse_kind(value, name(), "a string");
    return value.text();
  }
  [[nodiscard]] bool is_part_of(const std::string& whole) const {
    return !value.is(Holds::kString) || whole.find(jinja::strip(value.text())) != std::string::npos;
  }
};

// Holds the fields of a record that bear on training, in the table's order.
class Fields {
 public:
  Fields(const Value::Fields& record, Purpose purpose) {
    std::array<Value, kKnown.size()> values;
    for (const auto& [name, value] : record) {
      const auto* known = std::ranges::find(kKnown, key_of(name), &Known::name);
      if (known == kKnown.end() || is_empty_field(value)) continue;
      Value& place = values[known - kKnown.begin()];
      if (!place.is_null() && !place.equals(value)) {
        throw Error("has two fields called \"{}\"; rename or remove one", known->name);
      }
      place = value;
    }
    for (size_t i = 0; i < kKnown.size(); ++i) {
      if (!values[i].is_null()) fields_.push_back({kKnown[i], values[i]});
    }
    if (purpose == Purpose::kAnswering) keep_the_question();
  }

  [[nodiscard]] const Field* first(Use use) const {
    const auto found = std::ranges::find(fields_, use, [](const Field& f) { return f.known.use; });
    return found != fields_.end() ? &*found : nullptr;
  }
  [[nodiscard]] std::vector<Field> all(std::initializer_list<Use> uses) const {
    std::vector<Field> found = fields_;
    std::erase_if(found,
                  [&](const Field& f) { return std::ranges::count(uses, f.known.use) == 0; });
    return found;
  }
  [[nodiscard]] bool has_pair() const { return first(Use::kRequest) && first(Use::kReply); }
  [[nodiscard]] bool has_form() const {
    return first(Use::kIds) || first(Use::kMessages) || first(Use::kText) || has_pair();
  }

 private:
  void drop(std::initializer_list<Use> uses) {
    std::erase_if(fields_, [&](const Field& f) { return std::ranges::count(uses, f.known.use); });
  }

  // What a row says of its answer must not change how it is asked.
  void keep_the_question() {
    const Field *request = first(Use::kRequest), *reply = first(Use::kReply);
    const bool has_reply = reply != nullptr && reply->value.is(Holds::kString);
    const Field blank{
        {request && request->known.name != "prompt" ? "answer" : "completion", Use::kReply},
        has_reply ? reply->value : Value::string("")};
    drop({Use::kVerdict, Use::kPreference});
    if (first(Use::kRequest) || first(Use::kMessages)) drop({Use::kReply, Use::kText});
    if (first(Use::kRequest) && !first(Use::kMessages)) fields_.push_back(blank);
  }

  std::vector<Field> fields_;
};

std::vector<int32_t> read_numbers(const Field& field, std::optional<size_t> count = {}) {
  std::vector<int32_t> numbers;
  for (const Value& item : read_list(field.value, field.name())) {
    if (!item.is_whole() || item.whole() != static_cast<int32_t>(item.whole())) {
      refuse_kind(item, "an item of " + field.name(), "a whole number of 32 bits");
    }
    numbers.push_back(static_cast<int32_t>(item.whole()));
  }
  if (count && numbers.size() != *count) {
    throw Error("{} has {} items, and \"input_ids\" has {}; mend or remove this row", field.name(),
                numbers.size(), *count);
  }
  return numbers;
}

Row read_tokens(const Fields& fields) {
  const std::vector<int32_t> ids = read_numbers(*fields.first(Use::kIds));
  std::vector<bool> is_padding(ids.size()), is_learned(ids.size(), true);
  for (const Field& field : fields.all({Use::kLabels, Use::kAttention, Use::kMask})) {
    const std::vector<int32_t> marks = read_numbers(field, ids.size());
    const bool are_labels = field.known.use == Use::kLabels;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (marks[i] == (are_labels ? ids[i] : 1)) continue;
      if (marks[i] != (are_labels ? kIgnoredLabel : 0)) {
        throw Error(
            "{}[{}] is {}, and must be {}", field.known.name, i, marks[i],
            are_labels ? "the id at that place or -100; do not shift the labels" : "0 or 1");
      }
      is_learned[i] = false;
      if (field.known.use == Use::kAttention) is_padding[i] = true;
    }
  }
  Row row{.kind = Row::Kind::kTokens};
  const bool has_mask = fields.first(Use::kLabels) || fields.first(Use::kMask);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (is_padding[i]) continue;
    row.ids.push_back(ids[i]);
    if (has_mask) row.is_learned.push_back(is_learned[i]);
  }
  return row;
}

// A "text" is the row written out, so it must hold whatever else the row says.
Row read_written(const Fields& fields) {
  const std::string& text = fields.first(Use::kText)->text();
  const Field* reply = fields.first(Use::kReply);
  for (const Field& field : fields.all({Use::kSystem, Use::kRequest, Use::kReply})) {
    // With no reply, a prompt only tells how the text was made.
    if (field.is_part_of(text) || (field.known.use == Use::kRequest && !reply)) continue;
    throw Error(
        "has {}, which its \"text\" does not hold; remove one of the two, or if \"text\" belongs "
        "to the prompt, call it \"input\"",
        field.name());
  }
  if (!reply || !reply->value.is(Holds::kString) || reply->text().empty())
    return {.completion = text};
  const size_t start = text.rfind(jinja::strip(reply->text()));
  return {Row::Kind::kText, text.substr(0, start), text.substr(start)};
}

std::string join_request(const Fields& fields) {
  const std::vector<Field> parts = fields.all({Use::kRequest, Use::kContext});
  const auto prompt = std::ranges::find(parts, "prompt", [](auto& f) { return f.known.name; });
  std::string request;
  for (const Field& part : parts) {
    // A "prompt" is often made of the other parts already.
    const bool is_prompt = prompt != parts.end() && &part == &*prompt;
    const bool is_repeated = prompt != parts.end() && !is_prompt && part.is_part_of(prompt->text());
    if (is_repeated || part.text().empty()) continue;
    request += (request.empty() ? "" : "\n") + part.text();
  }
  return request;
}

void refuse_what_cannot_be_learned(const Fields& fields) {
  for (const Field& field : fields.all({Use::kMedia})) {
    if (!field.value.is_true()) continue;
    throw Error("has {}, and propane trains on text alone; remove this row", field.name());
  }
  for (const Field& field : fields.all({Use::kVerdict})) {
    // A label may also be the name of a topic.
    if (read_switch(field.value).value_or(field.known.name != "weight")) continue;
    throw Error(
        "its {} is {:.100}, and propane would learn this reply like any other; remove the rows "
        "that must not be learned, or else the field",
        field.name(), field.value.json());
  }
}

class ChatBuilder {
 public:
  void add(const char* role, std::string content) {
    add({make_message(role, std::move(content)), std::nullopt});
  }
  void add_list(const Field& field) {
    size_t index = 0;
    for (const Value& item : read_list(field.value, field.name())) {
      const std::string name = fmt::format("{}[{}]", field.known.name, index++);
      if (field.known.use == Use::kHistory && item.is(Holds::kList) && item.length() == 2) {
        add("user", read_content(item.item(0), name));
        add("assistant", read_content(item.item(1), name));
      } else {
        add(read_message(item, name));
      }
    }
  }
  void add_turn(const char* role, const Field& field) {
    field.value.is(Holds::kList) ? add_list(field) : add(role, field.text());
  }
  void add_system(const Field& field) {
    std::string content = read_content(field.value, field.name());
    if (content.empty()) return;
    if (!messages().empty() && role_of(messages().front()) == "system") {
      if (read_content(messages().front().field("content"), field.name()) == content) return;
      throw Error("has {} and another system message; remove one of the two", field.name());
    }
    messages().insert(messages().begin(), make_message("system", std::move(content)));
    row.is_learned.insert(row.is_learned.begin(), true);
    if (row.first_reply > 0) ++row.first_reply;
  }
  bool ends_with_reply() {
    return !messages().empty() && role_of(messages().back()) == "assistant";
  }
  Value::Items& messages() { return row.chat.messages; }

  Row row{.kind = Row::Kind::kChat};

 private:
  static std::string role_of(const Value& message) { return message.field("role").text(); }
  void add(Message message) {
    messages().push_back(std::move(message.value));
    row.is_learned.push_back(message.is_learned.value_or(true));
  }
};

Value::Fields read_variables(const Fields& fields) {
  Value::Fields variables;
  if (const Field* more = fields.first(Use::kVariables)) {
    if (!more->value.is(Holds::kDict)) refuse_kind(more->value, more->name(), "an object");
    variables = more->value.fields();
    std::erase_if(variables, [](const auto& variable) { return variable.second.is_null(); });
  }
  Value::Items tools;
  for (const Field& field : fields.all({Use::kTools, Use::kFunctions})) {
    for (const Value& tool : read_list(field.value, field.name())) {
      const bool is_bare = field.known.use == Use::kFunctions;
      tools.push_back(is_bare ? as_function(tool) : tool);
    }
  }
  if (!tools.empty()) variables.emplace_back("tools", Value::list(std::move(tools)));
  return variables;
}

Row read_chat(const Fields& fields) {
  refuse_what_cannot_be_learned(fields);
  const Field* messages = fields.first(Use::kMessages);
  const Field* reply = fields.first(Use::kReply);
  const std::vector<Field> requests = fields.all({Use::kRequest});
  const auto listed =
      std::ranges::find_if(requests, [](auto& f) { return f.value.is(Holds::kList); });
  ChatBuilder chat;
  if (const Field* history = fields.first(Use::kHistory)) chat.add_list(*history);
  if (listed != requests.end() && reply) {
    chat.add_list(*listed);
    chat.row.first_reply = chat.messages().size();
  } else if (messages) {
    chat.add_list(*messages);
    // Beside a whole chat, a prompt and a reply only tell where it came from.
    if (chat.ends_with_reply()) reply = nullptr;
  } else {
    chat.add("user", join_request(fields));
  }
  if (reply) chat.add_turn("assistant", *reply);
  if (const Field* chosen = fields.first(Use::kPreference); chosen && !chat.ends_with_reply()) {
    throw Error("has {}, and propane does not learn from preferences; call it \"completion\"",
                chosen->name());
  }
  if (const Field* system = fields.first(Use::kSystem)) chat.add_system(*system);
  Row row = std::move(chat.row);
  row.chat.variables = read_variables(fields);
  if (std::ranges::count(row.is_learned, false) == 0) row.is_learned.clear();
  if (row.chat.messages.size() == 2 && !messages && listed == requests.end() &&
      reply->value.is(Holds::kString) && !fields.first(Use::kTools)) {
    row.kind = Row::Kind::kPair;
    row.prompt = row.chat.messages[0].field("content").text();
    row.completion = reply->text();
    // A completion goes on from its prompt, but an answer is no part of its question's line.
    if (reply->known.name != "completion") row.joint = "\n";
  }
  return row;
}

// Beside a text or a chat, a prompt may only repeat a part of it. Otherwise either could be meant.
void refuse_two_questions(const Fields& fields) {
  const Field *request = fields.first(Use::kRequest), *messages = fields.first(Use::kMessages);
  const Field* whole = messages ? messages : fields.first(Use::kText);
  if (!request || !whole || !request->value.is(Holds::kString)) return;
  const std::string asked = Value::string(std::string(jinja::strip(request->text()))).json();
  if (whole->value.json().find(asked.substr(1, asked.size() - 2)) != std::string::npos) return;
  throw Error("has {}, which its {} does not hold; remove one of the two, or join them",
              request->name(), whole->name());
}

[[noreturn]] void refuse_form(const Value& record, Purpose purpose) {
  std::string names;
  for (const auto& [name, value] : record.fields()) {
    if (!is_empty_field(value)) names += (names.empty() ? "" : ", ") + to_json(name);
  }
  throw Error("has {:.200}, and needs {}; rename or fill in the fields, or remove this row",
              names.empty() ? "no field with a value" : names, forms_of(purpose));
}

}  // namespace

std::string_view forms_of(Purpose purpose) {
  if (purpose == Purpose::kAnswering) return R"("prompt" or "messages")";
  return R"("text", or "messages", or a prompt and a reply such as "prompt" and "completion")";
}

bool names_a_form(const std::vector<std::string>& names, Purpose purpose) {
  Value::Fields record;
  for (const std::string& name : names) record.emplace_back(name, Value::boolean(true));
  return Fields(record, purpose).has_form();
}

Row read_row(const Value& record, Purpose purpose) {
  if (purpose == Purpose::kAnswering) refuse_two_questions({record.fields(), Purpose::kTraining});
  const Fields fields(record.fields(), purpose);
  if (!fields.has_form()) refuse_form(record, purpose);
  if (fields.first(Use::kIds)) return read_tokens(fields);
  const bool is_completion =
      fields.has_pair() && fields.first(Use::kReply)->known.name == "completion";
  if (fields.first(Use::kText) && !fields.first(Use::kMessages) && !is_completion) {
    return read_written(fields);
  }
  return read_chat(fields);
}

}  // namespace propane::data
