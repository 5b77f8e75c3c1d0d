// The Neural Engine itself, reached through Apple's private AppleNeuralEngine framework.
#pragma once

#include <memory>
#include <string_view>

#include "engine/engine.h"
#include "target/chip.h"

namespace propane::engine {

// The framework's two ways in: _ANEInMemoryModel, and _ANEClient, which keeps what it compiled.
enum class Route { kInMemory, kClient };

std::string_view name_of(Route route);  // "in-memory", "client"

// What $PROPANE_ANE_ROUTE names, else the in-memory route. Throws Error for any other word.
Route default_route();

// Throws Error with the reason where there is no engine, or the framework lacks a method that
// `route` needs. Programs are checked against the rules of `chip`. The engine, its programs and its
// surfaces may be used from any thread; calls into the framework take turns.
std::unique_ptr<Engine> make_driver(Route route, const target::Chip& chip);

}  // namespace propane::engine
