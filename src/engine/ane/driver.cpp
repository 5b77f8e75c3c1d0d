#include "engine/ane/driver.h"

#include <xxhash.h>

#include <cstdlib>
#include <mutex>
#include <thread>

#include "base/read_double.h"
#include "engine/ane/executable.h"
#include "engine/ane/machine.h"
#include "engine/ane/stall_record.h"
#include "engine/ane/watchdog.h"
#include "mil/parser.h"
#include "target/check.h"

namespace propane::engine {
namespace ane {
namespace {

constexpr const char* kDeviceInfo = "_ANEDeviceInfo";

// The engine's limits are on a process, so all its drivers share this.
struct Process {
  std::mutex mutex;
  ProgramBudget budget;
  // The key is the route and the hash, so identical programs count once against the budget.
  std::map<std::string, std::weak_ptr<Executable>> executables;
};

Process& process() {
  static auto* const kProcess = new Process;  // It leaks: a static Program may outlast it.
  return *kProcess;
}

// Holds the lock on the framework, and the autorelease pool that the calls need.
struct Turn {
  std::scoped_lock<std::mutex> lock{process().mutex};
  Pool pool;
};

class DriverSurface final : public IoSurface {
 public:
  using IoSurface::IoSurface;
  ~DriverSurface() override {
    const Turn turn;
    for (const auto& entry : process().executables) entry.second.lock()->forget(this);
  }
};

class DriverProgram final : public Program {
 public:
  explicit DriverProgram(std::shared_ptr<Executable> executable)
      : executable_(std::move(executable)) {}
  ~DriverProgram() override {
    const Turn turn;
    executable_.reset();
    std::erase_if(process().executables, [](const auto& entry) { return entry.second.expired(); });
  }

  [[nodiscard]] const std::vector<Port>& inputs() const override { return executable_->inputs(); }
  [[nodiscard]] const std::vector<Port>& outputs() const override { return executable_->outputs(); }
  void run(std::span<Surface* const> in, std::span<Surface* const> out) override {
    const Turn turn;
    executable_->run(in, out);
  }

 private:
  std::shared_ptr<Executable> executable_;
};

std::string hash_of(std::string_view mil_text, Bytes weight_file) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(
      mil_text.data(), mil_text.size(), XXH3_64bits(weight_file.data(), weight_file.size()));
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

// Apple's compiler would give no reason for a refusal, and would need a back-off after it.
mil::Function checked_main(std::string_view mil_text, const target::Chip& chip) {
  mil::Program program;
  try {
    program = mil::parse(mil_text);
  } catch (const Error& error) {
    throw DeviceError("{}", error.what());
  }
  const std::vector<target::Finding> findings = target::check(program, chip);
  if (const target::Finding* error = target::first_error(findings)) {
    throw DeviceError("{}", target::describe(*error));
  }
  if (program.functions.size() != 1) throw DeviceError("a program must have one function");
  return std::move(program.functions.front());
}

class Driver final : public Engine {
 public:
  Driver(Route route, const target::Chip& chip, Cache cache)
      : route_(route), make_model_(open_route(route)), chip_(chip), cache_(cache) {}

  std::unique_ptr<Surface> allocate(const TensorType& type) override {
    return std::make_unique<DriverSurface>(type);
  }

  std::unique_ptr<Program> compile(std::string_view mil_text, Bytes weight_file) override {
    const mil::Function main = checked_main(mil_text, chip_);
    const Source source{mil_text, weight_file, hash_of(mil_text, weight_file)};
    const std::string key = fmt::format("{} {}", name_of(route_), source.hash);
    const Turn turn;
    auto& executables = process().executables;
    if (const auto found = executables.find(key); found != executables.end()) {
      return std::make_unique<DriverProgram>(found->second.lock());
    }
    const auto executable = std::make_shared<Executable>(
        process().budget, watch(make_model_(source), mil_text), main, cache_);
    executables.emplace(key, executable);
    return std::make_unique<DriverProgram>(executable);
  }

 private:
  Route route_;
  ModelMaker make_model_;
  target::Chip chip_;
  Cache cache_;
};

template <class Result>
std::optional<Result> device_fact(const char* name) {
  const auto method = if_present<ClassMethod<Result()>>(kDeviceInfo, name);
  if (!method) return std::nullopt;
  return (*method)();
}

void require_engine() {
  if (device_fact<bool>("hasANE") != false) return;
  const bool is_virtual = device_fact<bool>("isVirtualMachine").value_or(false);
  throw Error("the system reports none{}", is_virtual ? " in this virtual machine" : "");
}

std::vector<std::pair<std::string, std::string>> device_facts() {
  std::vector<std::pair<std::string, std::string>> facts;
  const auto add = [&](const char* name, const auto& value) {
    if (value) facts.emplace_back(name, fmt::format("{}", *value));
  };
  for (const char* name : {"hasANE", "isVirtualMachine"}) add(name, device_fact<bool>(name));
  for (const char* name : {"numANEs", "numANECores"}) add(name, device_fact<unsigned>(name));
  add("aneBoardType", device_fact<int64_t>("aneBoardType"));
  for (const char* name : {"aneArchitectureType", "aneSubType"}) {
    if (const auto value = device_fact<Id>(name)) facts.emplace_back(name, description_of(*value));
  }
  return facts;
}

void open_framework() {
  const Machine machine = describe_machine();
  if (machine.chip == nullptr) throw Error("this is not a Mac with Apple silicon");
  if (machine.is_macos_before(15)) throw Error("its programs need macOS 15 or later");
  probe_foundation();
}

std::chrono::milliseconds seconds_in(const char* variable, double usual, double least,
                                     double most) {
  double seconds = usual;
  if (const char* text = std::getenv(variable); text != nullptr && *text != '\0') {
    char* end = nullptr;
    seconds = read_double(text, &end);
    const bool allowed = *end == '\0' && seconds >= least && seconds <= most;
    if (!allowed)
      throw Error("{}: '{}' is not allowed; give {} to {} seconds", variable, text, least, most);
  }
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

}  // namespace
}  // namespace ane

std::string_view name_of(Route route) { return route == Route::kInMemory ? "in-memory" : "client"; }

Route default_route() {
  const char* name = std::getenv("PROPANE_ANE_ROUTE");
  if (name == nullptr || *name == '\0') return Route::kInMemory;
  for (const Route route : kRoutes) {
    if (name == name_of(route)) return route;
  }
  throw Error("PROPANE_ANE_ROUTE: there is no route '{}'; choose in-memory or client", name);
}

// A failed compile restarts a service that the whole system shares, and several in quick succession
// stall it (sbryngelson/ane-guide, chapter 19).
std::chrono::milliseconds back_off() { return ane::seconds_in("PROPANE_ANE_BACK_OFF", 15, 0, 60); }

std::chrono::milliseconds call_timeout() {
  return ane::seconds_in("PROPANE_ANE_TIMEOUT", 30, 0.1, 3600);
}

double wall_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double engine_seconds() {
  if (stand_in_path() == nullptr) return wall_seconds();
  return ane::find_function<double()>("ane_standin_seconds")();
}

std::unique_ptr<Engine> make_driver(Route route, const target::Chip& chip, Cache cache) {
  back_off();  // A bad setting shows now, and not at the first refusal.
  call_timeout();
  try {
    ane::open_framework();
    throw_if_stalled();
    if (const auto rest = ane::StallRecord().find_rest()) throw Error("{}", *rest);
    const ane::Turn turn;
    ane::run_watched(ane::require_engine);
    ane::IoSurface::probe();
    ane::Executable::probe();
    return std::make_unique<ane::Driver>(route, chip, cache);
  } catch (const std::runtime_error& error) {
    throw Error("no Neural Engine: {}", error.what());
  }
}

std::vector<std::pair<std::string, std::string>> describe_engine() {
  ane::open_framework();
  const ane::Turn turn;
  return ane::ask_watched(ane::device_facts);
}

void await_compiler() {
  const std::scoped_lock lock(ane::process().mutex);
  std::this_thread::sleep_until(ane::process().budget.compiler_ready());
}

}  // namespace propane::engine
