// The Neural Engine itself, reached through Apple's private AppleNeuralEngine framework.
#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/engine.h"
#include "target/chip.h"

namespace propane::engine {

// The framework's two ways in: _ANEInMemoryModel, and _ANEClient, which keeps what it compiled.
enum class Route { kInMemory, kClient };
inline constexpr std::array kRoutes = {Route::kInMemory, Route::kClient};

std::string_view name_of(Route route);  // "in-memory", "client"

// Returns the route that $PROPANE_ANE_ROUTE names, or else kInMemory. Throws Error for a bad name.
Route default_route();

// A failed compile delays the next by $PROPANE_ANE_BACK_OFF seconds, or 15. This may throw Error.
std::chrono::milliseconds back_off();

// Says whether the system keeps a compilation, on its disk, once the program is gone.
enum class Cache { kKeep, kPurge };

// Throws Error with the reason where there is no engine, or the framework lacks a method that
// `route` needs. Programs are checked against the rules of `chip`. The engine, its programs and its
// surfaces may be used from any thread; calls into the framework take turns.
std::unique_ptr<Engine> make_driver(Route route, const target::Chip& chip,
                                    Cache cache = Cache::kKeep);

// Returns the names and values of whatever the framework will say of the hardware. Throws Error if
// there is no framework.
std::vector<std::pair<std::string, std::string>> describe_engine();

// Waits out the back-off after a failed compile, for the sake of a process that will follow.
void await_compiler();

}  // namespace propane::engine
