#include "text/chat_replies.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"

namespace propane::text {
namespace {

using jinja::Rendering;
using jinja::Span;
using jinja::Value;
using Spans = std::vector<Span>;
using Indices = std::vector<size_t>;

// Replies are found this many at a time, in an excerpt of the chat.
constexpr size_t kRepliesAtOnce = 6;

bool has_role(const Value& message, std::string_view role) {
  const Value own = message.field("role");
  return own.is(Value::Kind::kString) && own.text() == role;
}

std::string_view part_of(std::string_view text, const Span& span) {
  return text.substr(span.begin, span.end - span.begin);
}

// Returns the length of what both start with, short of a mark or a word of `own` that they only
// share in part, as "<think>" does with "</think>".
size_t shared_start(std::string_view own, std::string_view other) {
  const size_t size = std::ranges::mismatch(own, other).in1 - own.begin();
  return size == own.size() ? size : own.substr(0, size).find_last_of("\n >]:") + 1;
}

// Returns how much of a turn the generation prompt gives. A thinking model's prompt may open or
// close a thought that the turn lacks.
size_t header_length(std::string_view turn, std::string_view prompt) {
  if (const size_t at = turn.find(prompt); at != std::string_view::npos) return at + prompt.size();
  const std::string_view words = jinja::strip_left(turn);
  const size_t shared = shared_start(jinja::strip_left(prompt), words);
  return shared > 0 ? turn.size() - words.size() + shared : 0;
}

// A chat and its text, with what the template's loop wrote for each message: its turn.
class Transcript {
 public:
  Transcript(const Chat& chat, const Rendering& whole, const TryRender& render)
      : chat_(chat), text_(whole.text), render_(render), turns_(chat.messages.size()) {
    // A template that builds its own messages still copies their roles.
    std::unordered_map<const void*, size_t> by_role;
    for (size_t i = 0; i < turns_.size(); ++i)
      by_role[chat.messages[i].field("role").identity()] = i;
    for (const auto& [dict, span] : whole.iterations) {
      const auto found = by_role.find(dict.field("role").identity());
      if (found == by_role.end()) continue;
      std::optional<Span>& turn = turns_[found->second];
      if (!turn || turn->end - turn->begin < span.end - span.begin) turn = span;
    }
  }

  [[nodiscard]] std::string_view text() const { return text_; }
  [[nodiscard]] const std::optional<Span>& turn(size_t message) const { return turns_[message]; }

  [[nodiscard]] std::optional<Rendering> render_first(size_t messages, bool prompt) const {
    if (messages == 0) return std::nullopt;
    return render_(first(messages), prompt);
  }

  // Rendering the chat up to a reply, and then with it, shows where the reply lies. Where the
  // template writes the end of a chat unlike its middle, as Qwen3's does, the reply's turn shows
  // it. The result is empty if neither does.
  [[nodiscard]] Spans find(size_t message) const {
    const std::optional<size_t> begin = find_begin(message);
    if (!begin) return {};
    const std::optional<Rendering> ended = render_first(message + 1, false);
    const std::optional<size_t> end = find_end(message, *begin, ended);
    if (!end || *end < *begin) return {};
    const std::optional<Span> results = results_within(message);
    if (!results || results->begin < *begin) return {{*begin, *end}};
    // The mark that opens the results is the reply's own if it ends a chat that lacks them.
    const std::string_view mark =
        text_.substr(results->begin).substr(0, part_of(text_, *results).find_first_of(">]") + 1);
    const size_t pause = results->begin + (ended && ended->text.ends_with(mark) ? mark.size() : 0);
    if (results->end == turn(message)->end) return {{*begin, pause}};
    return {{*begin, pause}, {results->end, turn(message)->end}};
  }

 private:
  [[nodiscard]] Chat first(size_t messages) const {
    return {{chat_.messages.begin(), chat_.messages.begin() + messages}, chat_.variables};
  }

  // Returns what add_generation_prompt adds to a chat. `prompted` is the chat with it.
  [[nodiscard]] std::string generation_prompt(const Chat& chat, const Rendering& prompted) const {
    const size_t end =
        prompted.iterations.empty() ? SIZE_MAX : prompted.iterations.back().second.end;
    if (end < prompted.text.size()) return prompted.text.substr(end);
    const std::optional<Rendering> plain = render_(chat, false);  // The loop itself may write it.
    return plain ? prompted.text.substr(shared_start(plain->text, prompted.text)) : "";
  }

  [[nodiscard]] std::optional<size_t> find_begin(size_t message) const {
    std::optional<Rendering> prompted = render_first(message, true);
    if (prompted && text_.starts_with(prompted->text)) return prompted->text.size();
    if (const std::optional<Span>& own = turn(message)) {
      Chat before = first(message);
      if (!prompted) {
        before.messages = {make_message("user", "?")};
        prompted = render_(before, true);
      }
      if (!prompted) return std::nullopt;
      const std::string prompt = generation_prompt(before, *prompted);
      // The first turn may start with what the template writes at the start of any chat.
      const size_t opening = message == 0 ? shared_start(prompted->text, text_) : 0;
      return std::max(opening, own->begin + header_length(part_of(text_, *own), prompt));
    }
    const std::optional<Rendering> before = render_first(message, false);
    if (!prompted || !before) return std::nullopt;
    const size_t shared = shared_start(prompted->text, text_);
    if (shared <= shared_start(prompted->text, before->text)) return std::nullopt;
    return shared;
  }

  [[nodiscard]] std::optional<size_t> find_end(size_t message, size_t begin,
                                               const std::optional<Rendering>& ended) const {
    const std::optional<Span>& own = turn(message);
    if (ended && text_.starts_with(ended->text)) {
      const size_t end = ended->text.size();
      if (!own || end <= own->end) return end;
      // Llama 3's first template ends with a generation prompt, asked for or not.
      const std::string_view extra = part_of(text_, {own->end, end});
      const bool is_prompt = text_.substr(0, begin).ends_with(extra) ||
                             shared_start(jinja::strip_left(extra), part_of(text_, *own)) > 0;
      return is_prompt ? own->end : end;
    }
    if (own) return own->end;
    // The two may differ only in what the template writes at the end of any chat.
    const std::optional<Rendering> before = render_first(message, false);
    if (!ended || !before) return std::nullopt;
    const size_t shared = shared_start(ended->text, text_);
    return before->text.ends_with(ended->text.substr(shared)) ? std::optional(shared)
                                                              : std::nullopt;
  }

  // Gemma 4's template writes the results of tools within the turn that called them.
  [[nodiscard]] std::optional<Span> results_within(size_t message) const {
    std::optional<Span> results;
    for (size_t i = message + 1; turn(message) && i < turns_.size(); ++i) {
      if (!turn(i) || turn(i)->begin < turn(message)->begin || turn(i)->end > turn(message)->end ||
          has_role(chat_.messages[i], "assistant")) {
        break;
      }
      results = Span{results ? results->begin : turn(i)->begin, turn(i)->end};
    }
    return results;
  }

  const Chat& chat_;
  std::string_view text_;
  const TryRender& render_;
  std::vector<std::optional<Span>> turns_;
};

class Finder {
 public:
  Finder(const Chat& chat, const Rendering& whole, const TryRender& render)
      : chat_(chat), render_(render), whole_(chat, whole, render) {
    for (size_t i = 0; i < chat.messages.size(); ++i) {
      if (has_role(chat.messages[i], "assistant")) replies_.push_back(i);
      if (has_role(chat.messages[i], "user")) requests_.push_back(i);
    }
  }

  std::vector<Reply> by_rendering() {
    for (size_t first = 0; first < replies_.size(); first += kRepliesAtOnce) {
      const size_t end = std::min(first + kRepliesAtOnce, replies_.size());
      size_t next = replies_.size() > 2 * kRepliesAtOnce ? find_in_excerpt(first, end) : first;
      for (; next < end; ++next) {
        const Spans spans = whole_.find(replies_[next]);
        if (spans.empty()) {
          throw Error("does not show where messages[{}] lies, which masking the prompt needs",
                      replies_[next]);
        }
        for (const Span& span : spans) found_.push_back({replies_[next], span});
      }
    }
    return std::move(found_);
  }

  // A generation belongs to the latest reply whose turn it has reached.
  std::vector<Reply> by_generations(const Spans& generations) {
    const bool has_turns = std::ranges::all_of(
        replies_, [&](size_t message) { return whole_.turn(message).has_value(); });
    const auto has_reached = [&](size_t generation, size_t message) {
      if (has_turns) return generations[generation].begin >= whole_.turn(message)->begin;
      const std::optional<Rendering> before = whole_.render_first(message, false);
      return generation >= (before ? before->generations.size() : 0);
    };
    size_t reply = 0;
    for (size_t i = 0; i < generations.size(); ++i) {
      while (reply + 1 < replies_.size() && has_reached(i, replies_[reply + 1])) ++reply;
      found_.push_back({replies_.empty() ? 0 : replies_[reply], generations[i]});
    }
    return std::move(found_);
  }

 private:
  // Lists the messages that bear on how the replies from `first` to `end` are written: the opening
  // of the chat, their neighbours, and the two ends of the exchanges that they lie in.
  [[nodiscard]] Indices excerpt_around(size_t first, size_t end) const {
    Indices kept;
    const size_t from = first > 0 ? replies_[first - 1] : 0;
    const size_t to = end < replies_.size() ? replies_[end] : chat_.messages.size() - 1;
    for (size_t i = 0; i < from && has_role(chat_.messages[i], "system"); ++i) kept.push_back(i);
    const auto later = std::ranges::upper_bound(requests_, from);
    if (first > 0 && later != requests_.begin()) kept.push_back(*(later - 1));
    for (size_t i = from; i <= to; ++i) kept.push_back(i);
    const auto request = std::ranges::upper_bound(requests_, replies_[end - 1]);
    const size_t next = request != requests_.end() ? *request : SIZE_MAX;
    const size_t last_reply = *(std::ranges::upper_bound(replies_, next) - 1);
    if (last_reply > to) {
      for (size_t i = to + 1; has_role(chat_.messages[i], "tool"); ++i) kept.push_back(i);
      kept.push_back(last_reply);
    }
    if (next != SIZE_MAX && next > to) kept.push_back(next);
    return kept;
  }

  // Adds replies for as long as the excerpt has them just as the whole does. Gives the first that
  // it did not add.
  size_t find_in_excerpt(size_t first, size_t end) {
    const Indices kept = excerpt_around(first, end);
    Chat chat{{}, chat_.variables};
    for (const size_t i : kept) chat.messages.push_back(chat_.messages[i]);
    const std::optional<Rendering> rendering = render_(chat, false);
    if (!rendering) return first;
    const Transcript excerpt(chat, *rendering, render_);
    const auto place_of = [&](size_t reply) -> size_t {
      return std::ranges::lower_bound(kept, replies_[reply]) - kept.begin();
    };
    Spans previous = first > 0 ? excerpt.find(place_of(first - 1)) : Spans{{}};
    for (size_t reply = first; reply < end; ++reply) {
      const Spans spans = excerpt.find(place_of(reply));
      if (spans.empty() || previous.empty()) return reply;
      // The texts are lined up at the reply's turn, or else at the end of the reply before.
      Span here{previous.back().end, spans.back().end};
      size_t there = found_.empty() ? 0 : found_.back().span.end;
      const std::optional<Span>& turn = excerpt.turn(place_of(reply));
      const std::optional<Span>& whole_turn = whole_.turn(replies_[reply]);
      if (turn && whole_turn && turn->begin <= spans[0].begin) {
        if (part_of(excerpt.text(), *turn) != part_of(whole_.text(), *whole_turn)) return reply;
        here.begin = turn->begin;
        there = whole_turn->begin;
      }
      if (here.begin > spans[0].begin ||
          !whole_.text().substr(there).starts_with(part_of(excerpt.text(), here))) {
        return reply;
      }
      const size_t shift = there - here.begin;
      for (const Span& span : spans) {
        found_.push_back({replies_[reply], {span.begin + shift, span.end + shift}});
      }
      previous = spans;
    }
    return end;
  }

  const Chat& chat_;
  const TryRender& render_;
  Transcript whole_;
  Indices replies_;
  Indices requests_;
  std::vector<Reply> found_;
};

}  // namespace

std::vector<Reply> locate_replies(const Chat& chat, const Rendering& whole,
                                  const TryRender& render) {
  Finder finder(chat, whole, render);
  return whole.generations.empty() ? finder.by_rendering()
                                   : finder.by_generations(whole.generations);
}

}  // namespace propane::text
