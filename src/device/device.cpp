#include "device/device.h"

#include <algorithm>

#include "base/cache_folder.h"
#include "base/parallel.h"
#include "device/memory_need.h"
#include "device/race.h"
#include "device/self_check.h"
#include "engine/ane/driver.h"
#include "engine/ane/machine.h"
#include "kernels/gemm.h"

namespace propane::device {
namespace {

using compiler::Request;
using runtime::Session;

// The mean loss errs by far less than the tokens' own.
constexpr Tolerance kFp16Tolerance{.loss = 0.15, .relative = 0.05};
constexpr Tolerance kInt8Losses{.loss = 0.5};

// Real text can be too uniform to show an error, so a second row is random. It leaves out the end
// of the vocabulary, where the tokens that were never trained lie. The targets are the tokens in
// reverse, since the true ones would leave no gradient to compare once the model has learned them.
Sample sample_around(std::span<const int32_t> tokens, int64_t words) {
  Sample sample = Sample::random(ceil_div(words, 2), 2, std::ssize(tokens));
  std::ranges::copy(tokens, sample.tokens.begin());
  for (const int64_t first : {int64_t{0}, sample.seq}) {
    std::ranges::reverse_copy(std::span(sample.tokens).subspan(first, sample.seq),
                              &sample.targets[first]);
  }
  return sample;
}

compiler::Schedule accept(Planned planned) {
  if (planned.refusal) throw *planned.refusal;
  return std::move(planned.schedule);
}

// The optimizer is left out: it is the same work on either side, and would change the weights.
void run_batch(Session& session, const runtime::Batch& batch) {
  if (session.schedule().trains()) {
    session.begin_step(session.initial_loss_scale());
    session.accumulate(batch);
  } else {
    session.evaluate(batch);
  }
}

}  // namespace

std::string_view name_of(Backend backend) {
  constexpr std::string_view kNames[] = {"cpu", "emu", "ane", "stand-in"};
  return kNames[static_cast<int>(backend)];
}

compiler::Peaks find_peaks(runtime::WeightStore& weights) {
  compiler::Peaks peaks;
  for (const auto* list : {&weights.model().parameters(), &weights.model().frozen()}) {
    for (const graph::Parameter& p : *list) {
      const Norms norms = weights.norms(p.frozen, p.offset, p.end());
      peaks[p.name] = p.role == graph::Role::kGain ? norms.largest : norms.longest_row;
    }
  }
  return peaks;
}

Device::Device(const DeviceOptions& options, const Notify& notify, std::string auto_name)
    : options_(options),
      notify_(notify),
      auto_name_(std::move(auto_name)),
      target_{.chip = &target::find_chip(options.chip),
              .may_bake = options.bake,
              .memory_bytes = usable_memory_bytes()} {
  options_.precision = options.precision.value_or(kernels::default_precision());
  if (options.precision == Precision::kInt16 && kernels::default_precision() != Precision::kInt16) {
    notify_("this CPU has no fast int16, so fp32 is likely to be faster");
  }
  if (options.kind == DeviceKind::kEmu) {
    backend_ = Backend::kEmu;
    engine_ = engine::make_emulator(*target_.chip, options.numerics);
    target_.emulated = true;
  } else if (options.kind != DeviceKind::kCpu) {
    open_driver();
  }
  if (engine_ != nullptr) target_.plan = options.plan;
}

void Device::open_driver() {
  const engine::Machine machine = engine::describe_machine();
  const engine::Route route = engine::default_route();
  engine::back_off();  // Like a misspelt route, a bad setting is no reason to take the CPU.
  engine::call_timeout();
  if (machine.chip != nullptr) target_.chip = machine.chip;
  const std::optional<engine::PanicRisk> risk = engine::find_panic_risk(machine);
  if (risk && risk->is_reported && is_automatic())
    return notify_(auto_name_ + " took cpu: " + risk->warning);
  try {
    throwaway_ = engine::make_driver(route, *target_.chip, engine::Cache::kPurge);
    engine_ = engine::make_driver(route, *target_.chip);
  } catch (const Error& error) {
    if (is_automatic()) return notify_(auto_name_ + " took cpu: " + error.what());
    throw Refusal(error.what(),
                  {{Setting::kDevice, "cpu"}, {Setting::kDevice, "emu to emulate an engine"}},
                  Remedy{Setting::kDevice, "ane"});
  }
  if (risk) notify_(risk->warning);
  backend_ = machine.stand_in ? Backend::kStandIn : Backend::kAne;
  verdicts_ = {cache_folder("verdicts"),
               fmt::format("{}, {}, {}, {}", machine.processor, machine.os_build, name_of(route),
                           name_of(backend_))};
}

std::string Device::describe(Backend backend) const {
  if (backend == Backend::kCpu) {
    return fmt::format("cpu ({}, {} thread{})", name_of(request({}).precision), thread_count(),
                       thread_count() == 1 ? "" : "s");
  }
  if (backend == Backend::kStandIn) return fmt::format("ane (stand-in for {})", target_.chip->name);
  return fmt::format("{} ({})", name_of(backend), target_.chip->name);
}

Request Device::request(compiler::Goal goal, int64_t rows, int64_t seq) const {
  return {.goal = goal,
          .rows = rows,
          .seq = seq,
          .precision = options_.precision.value_or(Precision::kF32),
          .scaling = options_.scaling,
          .recompute = options_.recompute,
          .int8 = {options_.quantize}};
}

void Device::check_fit(const graph::Model& model, Request request, DType frozen_dtype) const {
  if (request.goal == compiler::Goal::kGradients && request.int8.mode != Quantize::kNone) {
    throw Refusal("training needs fp16 or wider",
                  {advise("leave it out, and give it to eval, generate or chat afterwards")},
                  Remedy{Setting::kQuantize});
  }
  request.frozen_dtype = frozen_dtype;
  // A block that is too large for the chip falls to the host.
  Target target = is_driver() ? target_.host() : target_;
  // Only int8 must be baked. Other weights are baked only if that fits.
  target.may_bake = request.int8.mode != Quantize::kNone;
  target.memory_bytes = unspent_memory_bytes();
  accept(plan(model, request, target));
}

std::unique_ptr<Session> Device::open(runtime::WeightStore& weights, Request request,
                                      std::span<const int32_t> tokens,
                                      const runtime::Batch& typical) const {
  request.frozen_dtype = weights.frozen().dtype;
  if (engine_ == nullptr) return open_on_host(weights, request);
  if (!is_automatic()) return open_on_engine(weights, request, tokens, {});
  try {
    return open_on_engine(weights, request, tokens, typical);
  } catch (const Refusal& refusal) {
    notify_(auto_name_ + " took cpu: " + refusal.what());
  } catch (const DeviceError& failure) {
    notify_(auto_name_ + " took cpu: " + failure.what());
  }
  return open_on_host(weights, request);
}

std::unique_ptr<Session> Device::open_on_host(runtime::WeightStore& weights,
                                              Request request) const {
  request.frozen_dtype = weights.frozen().dtype;
  return std::make_unique<Session>(accept(plan(weights.model(), request, target_.host())), weights);
}

Refusal Device::refuse_engine(const std::string& cause) const {
  return {
      cause, {{Setting::kDevice, "cpu"}}, Remedy{Setting::kDevice, is_driver() ? "ane" : "emu"}};
}

std::unique_ptr<Session> Device::open_on_engine(runtime::WeightStore& weights, Request request,
                                                std::span<const int32_t> tokens,
                                                const runtime::Batch& typical) const {
  const graph::Model& model = weights.model();
  const bool int8 = request.int8.mode != Quantize::kNone;
  if (request.peaks.empty()) request.peaks = find_peaks(weights);
  Planned planned = plan(model, request, target_);
  // The self-check moves a block that is too large for the chip, but int8 has no other place.
  if (planned.refusal && (!is_driver() || int8)) throw *planned.refusal;

  // The host's part comes before the engine's session takes its memory.
  std::optional<Race> race;
  std::optional<HostCheck> check;
  const auto run_host = [&](const compiler::Schedule& schedule) {
    if (!typical.tokens.empty()) {
      race.emplace(verdicts_, schedule, request);
      if (race->is_lost()) throw refuse_engine(race->describe());
    }
    if (race && !race->is_decided()) {
      const std::unique_ptr<Session> host = open_on_host(weights, request);
      race->time_host([&] { run_batch(*host, typical); });
    }
    if (tokens.empty() || check) return;
    check.emplace(weights, request, sample_around(tokens, model.vocabulary()),
                  int8 ? kInt8Losses : kFp16Tolerance);
  };
  std::unique_ptr<Session> session;
  if (is_driver()) {
    session = load_on_driver(weights, planned.schedule.decisions, run_host);
  } else {
    run_host(planned.schedule);
    session = std::make_unique<Session>(std::move(planned.schedule), weights, engine());
  }

  if (check) {
    const Verdict verdict = check->judge(*session);
    if (verdict.kind == Verdict::kFailed) throw DeviceError("{}", verdict.cause);
    // Gradients that overflow at every scale are the trainer's to report.
    if (verdict.kind == Verdict::kWrong)
      throw refuse_engine("the engine's fp16 cannot hold this model: " + verdict.cause);
  }
  if (race && !race->is_decided()) race->time_engine([&] { run_batch(*session, typical); });
  if (race && race->is_lost()) throw refuse_engine(race->describe());
  if (is_automatic())
    notify_(auto_name_ + " took " + describe(backend_) + (race ? ": " + race->describe() : ""));
  return session;
}

// Throws Refusal if the layers fail under every plan. They are nearly all of the work.
std::unique_ptr<Session> Device::load_on_driver(
    runtime::WeightStore& weights, compiler::Decisions decisions,
    const std::function<void(const compiler::Schedule&)>& before_loading) const {
  const graph::Model& model = weights.model();
  for (;;) {
    SelfCheck check(model, decisions, *engine_, verdicts_, throwaway_.get());
    decisions.layers = check.settle(graph::BlockRole::kLayer, decisions.layers, notify_);
    if (!decisions.layers.on_engine)
      throw refuse_engine("no layer passed its self-check on the engine (see `propane doctor`)");
    if (decisions.head.on_engine)
      decisions.head = check.settle(graph::BlockRole::kHead, decisions.head, notify_);
    compiler::Schedule schedule = compile(model, decisions);
    if (const auto refusal = find_memory_refusal(model, schedule, target_)) throw *refusal;
    before_loading(schedule);
    try {
      return std::make_unique<Session>(std::move(schedule), weights, engine());
    } catch (const DeviceError& error) {
      engine::throw_if_stalled();
      // The self-check loaded fewer baked programs than this does.
      if (!decisions.layers.baked && !decisions.head.baked) throw;
      notify_(fmt::format("the engine refused the baked weights: {}; trying them as fp16 inputs",
                          error.what()));
      decisions.layers.baked = decisions.head.baked = false;
    }
  }
}

}  // namespace propane::device
