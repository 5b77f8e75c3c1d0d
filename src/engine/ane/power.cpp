// The calls, the channels' names and the units are those that vladkens/macmon uses.
#include "engine/ane/power.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <string>
#include <utility>

namespace propane::engine {
namespace {

using namespace std::chrono_literals;

using Ref = const void*;
using Owned = std::unique_ptr<const void, void (*)(Ref)>;

constexpr const char* kReportLibrary = "/usr/lib/libIOReport.dylib";
constexpr const char* kCoreLibrary =
    "/System/Library/Frameworks/CoreFoundation.framework/CoreFoundation";
constexpr uint32_t kUtf8 = 0x08000100;

struct Functions {
  Ref (*copy_channels)(Ref group, Ref subgroup, uint64_t, uint64_t, uint64_t);
  Ref (*subscribe)(Ref, Ref channels, Ref* subscribed, uint64_t, Ref);
  Ref (*sample)(Ref subscription, Ref channels, Ref);
  Ref (*subtract)(Ref earlier, Ref later, Ref);
  Ref (*channel_name)(Ref);
  Ref (*channel_unit)(Ref);
  int64_t (*channel_value)(Ref, int32_t);

  void (*release)(Ref);
  Ref (*make_string)(Ref allocator, const char*, uint32_t encoding);
  unsigned char (*read_string)(Ref, char*, long size, uint32_t encoding);
  Ref (*mutable_copy)(Ref allocator, long capacity, Ref dictionary);
  Ref (*value_at)(Ref dictionary, Ref key);
  long (*count)(Ref array);
  Ref (*item)(Ref array, long index);
};

template <class Signature>
bool find(void* library, const char* name, Signature*& function) {
  function = reinterpret_cast<Signature*>(dlsym(library, name));
  return function != nullptr;
}

// The libraries are never closed, like the driver's.
std::optional<Functions> load(const char* stand_in) {
  void* report = dlopen(stand_in != nullptr ? stand_in : kReportLibrary, RTLD_NOW);
  void* core = dlopen(stand_in != nullptr ? stand_in : kCoreLibrary, RTLD_NOW);
  Functions f{};
  const bool whole = report != nullptr && core != nullptr &&
                     find(report, "IOReportCopyChannelsInGroup", f.copy_channels) &&
                     find(report, "IOReportCreateSubscription", f.subscribe) &&
                     find(report, "IOReportCreateSamples", f.sample) &&
                     find(report, "IOReportCreateSamplesDelta", f.subtract) &&
                     find(report, "IOReportChannelGetChannelName", f.channel_name) &&
                     find(report, "IOReportChannelGetUnitLabel", f.channel_unit) &&
                     find(report, "IOReportSimpleGetIntegerValue", f.channel_value) &&
                     find(core, "CFRelease", f.release) &&
                     find(core, "CFStringCreateWithCString", f.make_string) &&
                     find(core, "CFStringGetCString", f.read_string) &&
                     find(core, "CFDictionaryCreateMutableCopy", f.mutable_copy) &&
                     find(core, "CFDictionaryGetValue", f.value_at) &&
                     find(core, "CFArrayGetCount", f.count) &&
                     find(core, "CFArrayGetValueAtIndex", f.item);
  return whole ? std::optional(f) : std::nullopt;
}

// Returns 0 for a unit that we do not know.
double joules_in(const std::string& unit) {
  if (unit.starts_with("mJ")) return 1e-3;
  if (unit.starts_with("uJ")) return 1e-6;
  return unit.starts_with("nJ") ? 1e-9 : 0;
}

class ReportMeter final : public PowerMeter {
 public:
  explicit ReportMeter(const Functions& functions) : f_(functions) {}

  bool subscribe() {
    const Owned group = string("Energy Model");
    const Owned found = own(group ? f_.copy_channels(group.get(), nullptr, 0, 0, 0) : nullptr);
    if (found) channels_ = own(f_.mutable_copy(nullptr, 0, found.get()));
    if (!channels_ || !list_key_) return false;
    Ref subscribed = nullptr;  // Who owns it is not documented, so it is left alone.
    subscription_ = own(f_.subscribe(nullptr, channels_.get(), &subscribed, 0, nullptr));
    if (subscription_) last_ = sample();
    return last_ != nullptr;
  }

  // Users of macOS 27 report counters that stand still for minutes and then jump. So an interval
  // runs from one movement to the next, and the first movement only starts one.
  std::optional<double> read(Clock::time_point now) override {
    if (asked_ && now - *asked_ < 1s) return std::nullopt;
    asked_ = now;
    Owned next = sample();
    const double joules = next ? joules_between(last_.get(), next.get()) : 0;
    if (joules == 0) return std::nullopt;
    last_ = std::move(next);
    const std::optional<Clock::time_point> start = std::exchange(moved_, now);
    if (!start || joules < 0) return std::nullopt;  // Below 0, a counter was reset.
    return joules / std::chrono::duration<double>(now - *start).count();
  }

 private:
  [[nodiscard]] Owned own(Ref object) const { return {object, f_.release}; }
  [[nodiscard]] Owned string(const char* text) const {
    return own(f_.make_string(nullptr, text, kUtf8));
  }
  [[nodiscard]] Owned sample() const {
    return own(f_.sample(subscription_.get(), channels_.get(), nullptr));
  }
  [[nodiscard]] std::string text_of(Ref object) const {
    std::array<char, 128> text{};
    const bool fits = object != nullptr && f_.read_string(object, text.data(), 128, kUtf8) != 0;
    return fits ? text.data() : "";
  }

  // Channels are "ANE", or "ANE0" on a Max, or "ANE0_0" and "ANE0_1" on an Ultra.
  [[nodiscard]] double joules_between(Ref earlier, Ref later) const {
    const Owned delta = own(f_.subtract(earlier, later, nullptr));
    const Ref list = delta ? f_.value_at(delta.get(), list_key_.get()) : nullptr;
    double joules = 0;
    for (long i = 0; list != nullptr && i < f_.count(list); ++i) {
      const Ref channel = f_.item(list, i);
      if (!text_of(f_.channel_name(channel)).starts_with("ANE")) continue;
      const double unit = joules_in(text_of(f_.channel_unit(channel)));
      if (unit > 0) joules += unit * static_cast<double>(f_.channel_value(channel, 0));
    }
    return joules;
  }

  Functions f_;
  Owned list_key_ = string("IOReportChannels");
  Owned channels_ = own(nullptr);
  Owned subscription_ = own(nullptr);
  Owned last_ = own(nullptr);
  std::optional<Clock::time_point> asked_;
  std::optional<Clock::time_point> moved_;
};

}  // namespace

std::unique_ptr<PowerMeter> PowerMeter::open(const char* stand_in) {
  const std::optional<Functions> functions = load(stand_in);
  if (!functions) return nullptr;
  auto meter = std::make_unique<ReportMeter>(*functions);
  if (!meter->subscribe()) return nullptr;
  return meter;
}

}  // namespace propane::engine
