#include "runtime/timeline.h"

#include <algorithm>

#include "compiler/schedule.h"

namespace propane::runtime {
namespace {

// Every timeline's kinds start with these, the sections first.
constexpr Kind kCommonKinds[] = {{Activity::kHost, "batch"},
                                 {Activity::kOptimizer, "gradient_norm"},
                                 {Activity::kOptimizer, "adamw"},
                                 {Activity::kWait, "wait"}};
constexpr int kWaiting = 3;

// Each list is in order, and none of its spans overlap.
double host_ms_during(std::span<const Span> host, std::span<const Span> calls) {
  std::chrono::duration<double, std::milli> shared{};
  while (!host.empty() && !calls.empty()) {
    const Span &a = host.front(), &b = calls.front();
    const auto begin = std::max(a.begin, b.begin), end = std::min(a.end, b.end);
    if (a.activity != Activity::kWait && begin < end) shared += end - begin;
    std::span<const Span>& ends_first = a.end < b.end ? host : calls;
    ends_first = ends_first.subspan(1);
  }
  return shared.count();
}

double& total_for(Activity activity, Times& times) {
  if (activity == Activity::kWait) return times.wait_ms;
  if (activity == Activity::kOptimizer) return times.optimizer_ms;
  return activity == Activity::kEngine ? times.engine_ms : times.host_ms;
}

}  // namespace

Timeline::Scope::Scope(Timeline& timeline, Section section) : timeline_(timeline) {
  timeline.enter(static_cast<int>(section));
}

Timeline::Timeline(const compiler::Schedule& schedule)
    : kinds_(std::begin(kCommonKinds), std::end(kCommonKinds)) {
  for (const compiler::Step& step : schedule.steps) {
    if (const auto* host = std::get_if<compiler::HostCall>(&step.work)) {
      task_kinds_.push_back(find_kind(Activity::kHost, traits_of(host->op).name));
    } else if (const auto* copy = std::get_if<compiler::Copy>(&step.work)) {
      const bool adds = copy->to.space == compiler::Space::kGradients;
      task_kinds_.push_back(find_kind(Activity::kHost, adds ? "add_gradient" : "copy"));
    } else {
      const int program = std::get<compiler::EngineCall>(step.work).program;
      task_kinds_.push_back(find_kind(Activity::kDispatch, "dispatch"));
      call_kinds_.push_back(find_kind(Activity::kEngine, schedule.programs[program].name));
    }
  }
  // A call brings its own span and at most one wait, which cuts a task in two.
  spans_.reserve(2 + task_kinds_.size() + 3 * call_kinds_.size());
  calls_.reserve(call_kinds_.size());
}

int Timeline::find_kind(Activity activity, std::string_view name) {
  const auto found = std::ranges::find_if(
      kinds_, [&](const Kind& kind) { return kind.activity == activity && kind.name == name; });
  const auto index = static_cast<int>(found - kinds_.begin());
  if (found == kinds_.end()) kinds_.push_back({activity, name});
  return index;
}

void Timeline::end_step(int64_t step) const {
  const Span span{Activity::kStep, "step", step_begin_, Span::Clock::now(), step};
  if (listener_) listener_({&span, 1});
}

void Timeline::end_tasks() { enter(static_cast<int>(Section::kMicroBatch)); }

void Timeline::begin_wait(size_t calls) {
  interrupted_ = current_;
  enter(kWaiting, static_cast<int64_t>(calls) - 1);
}

void Timeline::add_call(Span::Clock::time_point begin, Span::Clock::time_point end) {
  const Kind& kind = kinds_[call_kinds_[calls_.size()]];
  calls_.push_back({kind.activity, kind.name, begin, end, std::ssize(calls_)});
}

void Timeline::enter(int kind, int64_t number) {
  const auto now = Span::Clock::now();
  if (!spans_.empty()) {
    spans_.back().end = now;
    kinds_[current_].ms += spans_.back().ms();
  }
  current_ = kind;
  spans_.push_back({kinds_[kind].activity, kinds_[kind].name, now, now, number});
}

void Timeline::close() {
  spans_.back().end = Span::Clock::now();
  kinds_[current_].ms += spans_.back().ms();
  times_.overlap_ms += host_ms_during(spans_, calls_);
  for (const Span& call : calls_) {
    kinds_[call_kinds_[call.number]].ms += call.ms();
    spans_.push_back(call);
  }
  for (const Span& span : spans_) total_for(span.activity, times_) += span.ms();
  if (listener_) listener_(spans_);
  spans_.clear();
  calls_.clear();
}

}  // namespace propane::runtime
