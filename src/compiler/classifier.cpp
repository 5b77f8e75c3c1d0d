#include "compiler/classifier.h"

#include <algorithm>

namespace propane::compiler {

using namespace graph;

namespace {

// A chunk reads the whole weight, so it needs enough tokens for that to hide behind its arithmetic.
constexpr int64_t kLeastTokens = 256;
constexpr int64_t kChunkBytes = 32 << 20;

template <class... Kinds>
const HostCall* call_at(const Schedule& schedule, size_t index) {
  if (index >= schedule.steps.size()) return nullptr;
  const auto* call = std::get_if<HostCall>(&schedule.steps[index]);
  return call != nullptr && is<Kinds...>(call->op) ? call : nullptr;
}

bool same_buffer(const View& a, const View& b) {
  return a.space == Space::kArena && b.space == Space::kArena && a.index == b.index;
}

// The steps that touch the buffer of `view`.
std::vector<size_t> users_of(const Schedule& schedule, const View& view) {
  const auto inside = [&](const View& other) { return same_buffer(view, other); };
  std::vector<size_t> users;
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    const auto* call = std::get_if<HostCall>(&schedule.steps[i]);
    const auto* copy = std::get_if<Copy>(&schedule.steps[i]);
    if ((call != nullptr &&
         (std::ranges::any_of(call->in, inside) || std::ranges::any_of(call->out, inside))) ||
        (copy != nullptr && (inside(copy->from) || inside(copy->to)))) {
      users.push_back(i);
    }
  }
  return users;
}

// Whether a step is one of the copies that AddChannels and TakeChannels become.
bool moves_channel(const Schedule& schedule, size_t index) {
  if (index >= schedule.steps.size()) return false;
  const auto* copy = std::get_if<Copy>(&schedule.steps[index]);
  return copy != nullptr && copy->to.cols == 1 && copy->from.space == Space::kArena &&
         copy->to.space == Space::kArena;
}

// The steps that copy `whole` from surfaces, or to them, in the order of its columns.
// Empty unless those copies cover it, and nothing else touches it but the loss and single channels.
std::vector<size_t> crossings_of(const Schedule& schedule, const View& whole, bool to_host) {
  std::vector<size_t> crossings;
  int64_t col = 0;
  for (const size_t i : users_of(schedule, whole)) {
    if (call_at<CrossEntropy, CrossEntropyGrad>(schedule, i) != nullptr) continue;
    if (moves_channel(schedule, i)) continue;
    const auto* copy = std::get_if<Copy>(&schedule.steps[i]);
    if (copy == nullptr || (to_host ? copy->from : copy->to).space != Space::kSurface) return {};
    crossings.push_back(i);
  }
  const auto host_side = [&](size_t i) {
    const Copy& copy = std::get<Copy>(schedule.steps[i]);
    return to_host ? copy.to : copy.from;
  };
  std::ranges::sort(crossings, {}, [&](size_t i) { return host_side(i).offset; });
  for (const size_t i : crossings) {
    if (host_side(i).offset != whole.offset + col) return {};
    col += host_side(i).cols;
  }
  return col == whole.cols ? crossings : std::vector<size_t>();
}

// Frees the host's buffer of `whole`, which `tiles` hold transposed and multiplied by `factor`.
void leave_on_surfaces(Schedule& schedule, const View& whole, const std::vector<View>& tiles,
                       float factor) {
  schedule.buffers[whole.index].size_bytes = 0;
  for (const size_t i : users_of(schedule, whole)) {
    if (!moves_channel(schedule, i)) continue;
    Copy& copy = std::get<Copy>(schedule.steps[i]);
    View& channel = same_buffer(copy.to, whole) ? copy.to : copy.from;
    int64_t row = channel.offset - whole.offset;
    auto tile = tiles.begin();
    for (; row >= tile->rows; ++tile) row -= tile->rows;
    channel = tile->part(row, 0, whole.rows, 1);
    channel.stride = 1;  // This makes a column of the tile's row.
    copy.factor /= factor;
  }
}

void erase_steps(Schedule& schedule, std::vector<size_t> indices) {
  std::ranges::sort(indices, std::greater());
  for (const size_t i : indices) {
    schedule.steps.erase(schedule.steps.begin() + static_cast<ptrdiff_t>(i));
    if (i < schedule.forward_steps) --schedule.forward_steps;
  }
}

}  // namespace

void chunk_classifier(Schedule& schedule) {
  const size_t last_forward = schedule.forward_steps - 1;
  size_t first = last_forward - 1;
  while (moves_channel(schedule, first)) --first;
  const HostCall* linear = call_at<Linear>(schedule, first);
  const HostCall* loss = call_at<CrossEntropy>(schedule, last_forward);
  if (linear == nullptr || loss == nullptr || linear->accumulates ||
      linear->out[0] != loss->in[0]) {
    return;
  }
  const View logits = loss->in[0];
  const HostCall* grad = call_at<CrossEntropyGrad>(schedule, last_forward + 1);
  const View d_logits = grad != nullptr ? grad->out[0] : logits;
  size_t end = last_forward + (grad != nullptr ? 2 : 1);
  while (moves_channel(schedule, end)) ++end;
  while (const HostCall* call = call_at<LinearInputGrad, LinearWeightGrad>(schedule, end)) {
    if (call->in[0] != d_logits) break;
    ++end;
  }
  for (const View& wide : {logits, d_logits}) {
    const std::vector<size_t> users = users_of(schedule, wide);
    if (users.empty() || users.front() < first || users.back() >= end) return;
  }

  const int64_t row_bytes = logits.stride * static_cast<int64_t>(size_of(logits.dtype));
  const int64_t most = std::max(kLeastTokens, kChunkBytes / row_bytes);
  const int64_t tokens = logits.rows, size = ceil_div(tokens, ceil_div(tokens, most));
  std::vector<Step> chunks;
  for (int64_t row = 0; row < tokens; row += size) {
    const int64_t rows = std::min(size, tokens - row);
    const auto narrow = [&](View& view) {
      if (same_buffer(view, logits) || same_buffer(view, d_logits)) {
        view = logits.part(0, view.offset, rows, view.cols);
      } else if (view.space == Space::kArena || view.space == Space::kTargetIds) {
        view = view.part(row, 0, rows, view.cols);
      } else if (row > 0) {
        view.first_write = false;
      }
    };
    for (size_t i = first; i < end; ++i) {
      Step& step = chunks.emplace_back(schedule.steps[i]);
      if (auto* copy = std::get_if<Copy>(&step)) {
        narrow(copy->from);
        narrow(copy->to);
        continue;
      }
      auto& call = std::get<HostCall>(step);
      std::ranges::for_each(call.in, narrow);
      std::ranges::for_each(call.out, narrow);
      call.gradient_only = i > last_forward;
    }
  }
  schedule.buffers[d_logits.index].size_bytes = 0;
  schedule.buffers[logits.index].size_bytes = size * row_bytes;
  // The last chunk's gradients follow the result.
  schedule.forward_steps = first + chunks.size() - (end - last_forward - 1);
  const auto at = schedule.steps.erase(schedule.steps.begin() + static_cast<ptrdiff_t>(first),
                                       schedule.steps.begin() + static_cast<ptrdiff_t>(end));
  schedule.steps.insert(at, chunks.begin(), chunks.end());
}

void take_loss_in_place(Schedule& schedule) {
  const size_t at = schedule.forward_steps - 1;
  if (call_at<CrossEntropy>(schedule, at) == nullptr) return;
  auto& loss = std::get<HostCall>(schedule.steps[at]);
  const View logits = loss.in[0], targets = loss.in[1];
  std::vector<size_t> copies = crossings_of(schedule, logits, true);
  if (copies.empty()) return;
  std::vector<View> tiles;
  tiles.reserve(copies.size());
  for (const size_t i : copies) tiles.push_back(std::get<Copy>(schedule.steps[i]).from);

  if (call_at<CrossEntropyGrad>(schedule, at + 1) != nullptr) {
    auto& grad = std::get<HostCall>(schedule.steps[at + 1]);
    const std::vector<size_t> back = crossings_of(schedule, grad.out[0], false);
    const auto copy = [&](size_t i) -> const Copy& { return std::get<Copy>(schedule.steps[i]); };
    if (!std::ranges::equal(back, tiles, [&](size_t i, const View& tile) {
          return copy(i).to.rows == tile.rows && copy(i).factor == copy(back[0]).factor;
        })) {
      return;
    }
    const View d_logits = grad.out[0];
    grad.in = {targets, loss.out[1]};
    grad.in.insert(grad.in.end(), tiles.begin(), tiles.end());
    grad.out.clear();
    for (const size_t i : back) grad.out.push_back(copy(i).to);
    grad.factor = copy(back[0]).factor;
    leave_on_surfaces(schedule, d_logits, grad.out, grad.factor);
    copies.insert(copies.end(), back.begin(), back.end());
  }
  leave_on_surfaces(schedule, logits, tiles, 1);
  loss.in = {targets};
  loss.in.insert(loss.in.end(), tiles.begin(), tiles.end());
  erase_steps(schedule, copies);
}

}  // namespace propane::compiler
