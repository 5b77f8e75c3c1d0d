// Stands in for libIOReport and the little of CoreFoundation that goes with it. It aborts on an
// object of the wrong kind or one that has been released, and counts those that are still alive.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace {

enum class Kind { kString, kChannels, kMutableChannels, kSubscription, kSample, kArray, kChannel };

struct Object {
  Kind kind;
  std::string text;
  int64_t value = 0;
  std::vector<Object> parts;  // A sample's array, an array's channels, a channel's name and unit.
};

std::map<const Object*, std::unique_ptr<Object>> alive;
Object counters{Kind::kArray};
bool refuses = false;

void require(bool condition) {
  if (!condition) std::abort();
}

const Object* make(Object object) {
  auto owned = std::make_unique<Object>(std::move(object));
  const Object* address = owned.get();
  alive[address] = std::move(owned);
  return address;
}

const Object& part(const Object* object, Kind kind) {
  require(object != nullptr && object->kind == kind);
  return *object;
}

const Object& owned(const Object* object, Kind kind) {
  require(alive.contains(object));
  return part(object, kind);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

using Ref = const Object*;

void standin_add_energy(const char* name, const char* unit, int64_t amount) {
  for (Object& channel : counters.parts) {
    if (channel.parts[0].text != name) continue;
    channel.value += amount;
    return;
  }
  counters.parts.push_back(
      {Kind::kChannel, "", amount, {{Kind::kString, name}, {Kind::kString, unit}}});
}
void standin_refuse(bool now) { refuses = now; }
size_t standin_alive() { return alive.size(); }

void CFRelease(Ref object) { require(alive.erase(object) == 1); }
Ref CFStringCreateWithCString(Ref /*allocator*/, const char* text, uint32_t encoding) {
  require(encoding == 0x08000100);
  return make({Kind::kString, text});
}
unsigned char CFStringGetCString(Ref string, char* buffer, long size, uint32_t /*encoding*/) {
  const std::string& text = part(string, Kind::kString).text;
  if (std::ssize(text) >= size) return 0;
  std::memcpy(buffer, text.c_str(), text.size() + 1);
  return 1;
}
Ref CFDictionaryCreateMutableCopy(Ref /*allocator*/, long /*capacity*/, Ref channels) {
  owned(channels, Kind::kChannels);
  return make({Kind::kMutableChannels});
}
Ref CFDictionaryGetValue(Ref sample, Ref key) {
  const bool known = owned(key, Kind::kString).text == "IOReportChannels";
  return known ? owned(sample, Kind::kSample).parts.data() : nullptr;
}
long CFArrayGetCount(Ref array) { return std::ssize(part(array, Kind::kArray).parts); }
Ref CFArrayGetValueAtIndex(Ref array, long i) { return &part(array, Kind::kArray).parts.at(i); }

Ref IOReportCopyChannelsInGroup(Ref group, Ref subgroup, uint64_t a, uint64_t b, uint64_t c) {
  require(subgroup == nullptr && (a | b | c) == 0);
  return owned(group, Kind::kString).text == "Energy Model" ? make({Kind::kChannels}) : nullptr;
}
Ref IOReportCreateSubscription(Ref a, Ref channels, Ref* subscribed, uint64_t b, Ref c) {
  require(a == nullptr && subscribed != nullptr && b == 0 && c == nullptr);
  owned(channels, Kind::kMutableChannels);
  return refuses ? nullptr : make({Kind::kSubscription});
}
Ref IOReportCreateSamples(Ref subscription, Ref channels, Ref /*options*/) {
  owned(subscription, Kind::kSubscription);
  owned(channels, Kind::kMutableChannels);
  return refuses ? nullptr : make({Kind::kSample, "", 0, {counters}});
}
Ref IOReportCreateSamplesDelta(Ref earlier, Ref later, Ref /*options*/) {
  Object delta = owned(later, Kind::kSample);
  const std::vector<Object>& before = owned(earlier, Kind::kSample).parts[0].parts;
  for (size_t i = 0; i < before.size(); ++i) delta.parts[0].parts[i].value -= before[i].value;
  return make(delta);
}
Ref IOReportChannelGetChannelName(Ref channel) { return &part(channel, Kind::kChannel).parts[0]; }
Ref IOReportChannelGetUnitLabel(Ref channel) { return &part(channel, Kind::kChannel).parts[1]; }
int64_t IOReportSimpleGetIntegerValue(Ref channel, int32_t /*unused*/) {
  return part(channel, Kind::kChannel).value;
}
}
#pragma GCC visibility pop
