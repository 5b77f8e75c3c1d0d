// From a model and the planner's decisions to a schedule.
#pragma once

#include <functional>
#include <optional>

#include "base/refusal.h"
#include "compiler/schedule.h"
#include "graph/model.h"

namespace propane::compiler {

// Gets the name of each pass, and as text what it left.
using OnPass = std::function<void(std::string_view name, const std::string& text)>;

// Says why the chip cannot take the model under these decisions, if it cannot.
std::optional<Refusal> find_refusal(const graph::Model& model, const Decisions& decisions);

// Reads no weights, and allocates nothing of the model's size.
Schedule compile(const graph::Model& model, const Decisions& decisions, const OnPass& on_pass = {});

}  // namespace propane::compiler
