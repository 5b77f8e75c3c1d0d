// The one kind of row that training knows, and the common forms of data that map onto it.
#pragma once

#include <string>
#include <vector>

#include "text/chat_template.h"

namespace propane::data {

namespace jinja = text::jinja;

// A row that is to be answered needs no reply.
enum class Purpose { kTraining, kAnswering };

struct Row {
  enum class Kind {
    kDocument,  // It has only `completion`.
    kPair,      // `prompt` and `completion` make a chat if there is a template.
    kText,      // `prompt` and `completion` are already written out, so no template applies.
    kChat,
    kTokens,
  };

  Kind kind = Kind::kDocument;
  std::string prompt;
  std::string completion;
  std::string joint;  // This joins a pair's two parts if there is no template.
  text::Chat chat;
  std::vector<int32_t> ids;
  // Says whether each message or id may be a target. It is empty if the row does not say.
  std::vector<bool> is_learned;
  // The replies before this message belong to the prompt.
  size_t first_reply = 0;
};

// Error messages use this to say what a row needs.
std::string_view forms_of(Purpose purpose);

// Tells whether fields with these names make a row.
bool names_a_form(const std::vector<std::string>& names, Purpose purpose = Purpose::kTraining);

// Throws Error, with no file or line, for a record that would not be trained on as it is meant.
// A prompt that has no reply gets an empty one.
Row read_row(const jinja::Value& record, Purpose purpose = Purpose::kTraining);

}  // namespace propane::data
