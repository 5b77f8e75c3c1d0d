#include "engine/ane/machine.h"

#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include "base/text_input.h"

namespace propane::engine {
namespace {

#ifdef __APPLE__

std::string system_text(const char* name) {
  std::array<char, 256> text{};
  size_t size = text.size() - 1;
  return sysctlbyname(name, text.data(), &size, nullptr, 0) == 0 ? text.data() : "unknown";
}

Machine describe_system(const utsname& kernel) {
  Machine machine{.processor = system_text("machdep.cpu.brand_string"),
                  .architecture = kernel.machine,
                  .os = "macOS",
                  .os_version = system_text("kern.osproductversion"),
                  .os_build = system_text("kern.osversion")};
  machine.chip = chip_of_processor(machine.processor);
  return machine;
}

#else

// Returns the value on the first line that starts with `key`, as in `key : value` or `key="value"`.
std::string find_field(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t first = line.find_first_not_of(" \t:=\"", key.size());
    if (line.starts_with(key) && first != std::string::npos) {
      return line.substr(first, line.find('"', first) - first);
    }
  }
  return "unknown";
}

Machine describe_system(const utsname& kernel) {
  const std::string_view release = kernel.release;
  return {.processor = find_field("/proc/cpuinfo", "model name"),
          .architecture = kernel.machine,
          .os = kernel.sysname,
          // The suffix is left out, because whoever built the kernel chose it.
          .os_version = std::string(release.substr(0, release.find_first_not_of("0123456789."))),
          .os_build = find_field("/etc/os-release", "PRETTY_NAME")};
}

#endif

}  // namespace

Machine describe_machine() {
  utsname kernel{};
  uname(&kernel);
  Machine machine = describe_system(kernel);
  machine.stand_in = stand_in_path() != nullptr;
  if (!machine.stand_in) return machine;
  machine.chip = &target::find_chip("m4");
  if (const char* name = std::getenv("ANE_STANDIN_PROCESSOR")) machine.processor = name;
  if (const char* version = std::getenv("ANE_STANDIN_MACOS")) {
    machine.os = "macOS";
    machine.os_version = version;
  }
  return machine;
}

bool Machine::is_macos_before(int major) const {
  const long own = std::strtol(os_version.c_str(), nullptr, 10);
  return os == "macOS" && own > 0 && own < major;
}

std::optional<PanicRisk> find_panic_risk(const Machine& machine) {
  if (machine.chip == nullptr || !machine.is_macos_before(27)) return std::nullopt;
  const bool is_ultra = machine.processor.find("Ultra") != std::string::npos;
  const std::string victim = is_ultra ? "a Mac with an Ultra chip, such as this one"
                                      : "one Mac, an M3 Ultra, so save your other work";
  return PanicRisk{is_ultra,
                   "before macOS 27, work on the Neural Engine is reported to crash " + victim};
}

const target::Chip* chip_of_processor(std::string_view processor) {
  constexpr std::string_view kMaker = "Apple ";
  if (!processor.starts_with(kMaker)) return nullptr;
  std::string name = ascii_lower(std::string(processor.substr(kMaker.size())));
  std::ranges::replace(name, ' ', '-');  // "M4 Max" becomes "m4-max".
  const target::Chip* newest = &target::chips().front();
  const target::Chip* best = nullptr;
  for (const target::Chip& chip : target::chips()) {
    if (chip.generation > newest->generation) newest = &chip;
    const bool matches = (name + '-').starts_with(std::string(chip.name) + '-');
    if (matches && (best == nullptr || chip.name.size() > best->name.size())) best = &chip;
  }
  // A chip that is not in the table came after those that are. The self-check has the last word.
  return best != nullptr ? best : newest;
}

const char* stand_in_path() {
  const char* path = std::getenv("PROPANE_ANE_STANDIN");
  return path != nullptr && *path != '\0' ? path : nullptr;
}

}  // namespace propane::engine
